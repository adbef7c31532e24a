"""Write each family's kernel source, with its includes flattened, as strings in a C++ file.

usage: embed.py {cuda,metal} OUTPUT.cpp

Neither NVRTC nor Metal's run-time compiler can read the project's headers, so each gets one string.
"""

import re
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent / "axpby_ext"
INCLUDE = re.compile(r'#include "(.+)"')


def listed(root: Path = SOURCE) -> list[str]:
    listing = (root / "families/list.inc").read_text(encoding="utf-8")
    return re.findall(r"^AX_FAMILY\((\w+)\)", listing, re.MULTILINE)


def families(root: Path = SOURCE) -> list[str]:
    """Those that have kernels of their own."""
    return [name for name in listed(root) if (root / "families" / name / "kernels.h").exists()]


def flatten(backend: str, family: str, root: Path = SOURCE) -> str:
    """A back end's dialect and a family's kernels, with each header in place once."""
    seen: set[str] = set()

    def lines_of(name: str) -> list[str]:
        if name in seen:
            return []
        seen.add(name)
        lines = []
        for line in (root / name).read_text(encoding="utf-8").splitlines():
            if include := INCLUDE.match(line):
                lines += lines_of(include[1])
            elif line != "#pragma once":
                lines.append(line)
        return lines

    dialect = lines_of(f"runtime/{backend}/dialect.h")
    return "\n".join(dialect + lines_of(f"families/{family}/kernels.h")) + "\n"


def embed(backend: str, root: Path = SOURCE) -> str:
    """A C++ file that defines the function which runtime/gpu/source.h declares."""
    choices = "".join(
        f'  if (family == "{family}") return R"kernels({flatten(backend, family, root)})kernels";\n'
        for family in families(root)
    )
    return (
        '#include "runtime/gpu/source.h"\n'
        "const char* ax::gpu::kernel_source(std::string_view family) {\n"
        f'{choices}  return "";\n}}\n'
    )


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(embed(sys.argv[1]), encoding="utf-8")
