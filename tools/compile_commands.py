"""How CMake compiles each file, for tools that run another compiler on it."""

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

#: GCC's precompiled header is no use to clang.
_PRECOMPILED = re.compile(r" -Winvalid-pch| -include \S+cmake_pch\S+")


@dataclass
class Compilation:
    source: Path
    flags: list[str]
    #: The object file, from the build folder.
    output: str


def compilations(build: Path) -> list[Compilation]:
    found = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(_PRECOMPILED.sub("", entry["command"]))
        end = words.index("-o")
        found.append(Compilation(Path(entry["file"]).resolve(), words[1:end], words[end + 1]))
    return found
