"""The families of axpby_ext/families/list.inc, and their GPU kernels."""

import functools
import os
import re
import runpy
import subprocess
from pathlib import Path

_embed = runpy.run_path(str(Path(__file__).parent.parent / "cmake/embed.py"))
SOURCE: Path = _embed["SOURCE"]
LISTED: list[str] = _embed["listed"]()
#: Those with kernels of their own.
FAMILIES: list[str] = _embed["families"]()
embed, flatten = _embed["embed"], _embed["flatten"]


def kernels_of(family: str, source: Path = SOURCE) -> Path:
    return source / "families" / family / "kernels.h"


def _rows(family: str, kind: str, source: Path) -> list[list[str]]:
    """Of the list AX_<FAMILY>_<KIND> in a family's params.h, if it has one."""
    text = (
        f'#include "families/{family}/params.h"\n'
        f"#define QUOTED(...) #__VA_ARGS__\nAX_{family.upper()}_{kind}(QUOTED)\n"
    )
    command = [os.getenv("CXX", "c++"), "-E", "-P", f"-I{source}", "-x", "c++", "-"]
    expanded = subprocess.check_output(command, input=text, text=True)
    return [row.split(", ") for row in re.findall(r'"(.+?)"', expanded.strip().splitlines()[-1])]


def entry_points(family: str, source: Path = SOURCE) -> list[str]:
    """Those that the host can ask for."""
    return [name for (name,) in _rows(family, "KERNELS", source)]


@functools.cache
def constants_of(family: str) -> dict[str, int]:
    """The index of each constant that the family adds."""
    return {name: int(index) for _, name, index in _rows(family, "CONSTANTS", SOURCE)}
