"""Run clang-tidy on every C++ source, with the flags of a build folder.

usage: tidy.py BUILD [FILE...]
"""

import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parent.parent.resolve()
#: Flags that only GCC knows, or that name the output.
DROPPED = ("-Wno-", "-fno-fat-lto", "-MD")


def flags_by_source(build: Path) -> dict[Path, list[str]]:
    """For a file that is compiled once for each instruction set, the flags of the last."""
    flags = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        kept = words[1 : words.index("-o")]
        flags[Path(entry["file"]).resolve()] = [w for w in kept if not w.startswith(DROPPED)]
    return flags


def extra_flags(source: Path) -> list[str]:
    """Those in the nearest compile_flags.txt, for a file that the build leaves out."""
    for folder in source.parents:
        if (listing := folder / "compile_flags.txt").exists():
            return [line.replace("-I", f"-I{folder}/") for line in listing.read_text().split()]
    return []


def tidy(source: Path, flags: list[str]) -> bool:
    command = ["clang-tidy", "--quiet", str(source), "--", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        print(done.stdout + done.stderr)
    return done.returncode == 0


def main() -> int:
    known = flags_by_source(Path(sys.argv[1]))
    sources = [Path(name).resolve() for name in sys.argv[2:]] or [
        source
        for folder in ("axpby_ext", "tools", "tests")
        for source in (ROOT / folder).rglob("*.cpp")
    ]
    usual = known[ROOT / "axpby_ext/ops/primitive.cpp"]
    flags = [known.get(source) or [*extra_flags(source), *usual] for source in sources]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return 0 if all(list(pool.map(tidy, sources, flags))) else 1


if __name__ == "__main__":
    sys.exit(main())
