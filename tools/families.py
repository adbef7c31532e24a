"""The families of axpby_ext/families/list.inc, and their GPU kernels."""

import os
import re
import runpy
import subprocess
from pathlib import Path

_embed = runpy.run_path(str(Path(__file__).parent.parent / "cmake/embed.py"))
SOURCE: Path = _embed["SOURCE"]
FAMILIES: list[str] = _embed["families"]()
embed, flatten = _embed["embed"], _embed["flatten"]


def kernels_of(family: str, source: Path = SOURCE) -> Path:
    return source / "families" / family / "kernels.h"


def entry_points(family: str, source: Path = SOURCE) -> list[str]:
    """Those that the host can ask for."""
    text = (
        f'#include "families/{family}/params.h"\n'
        f"#define QUOTED(name) #name\nAX_{family.upper()}_KERNELS(QUOTED)\n"
    )
    command = [os.getenv("CXX", "c++"), "-E", "-P", f"-I{source}", "-x", "c++", "-"]
    expanded = subprocess.check_output(command, input=text, text=True)
    return re.findall(r'"(\w+)"', expanded.strip().splitlines()[-1])
