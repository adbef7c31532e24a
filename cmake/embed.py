"""Write a kernel source, with its includes flattened, as a string in a C++ file.

usage: embed.py SOURCE OUTPUT.cpp

Neither NVRTC nor Metal's run-time compiler can read the project's headers, so each gets one string.
"""

import re
import sys
from pathlib import Path

INCLUDE = re.compile(r'#include "(.+)"')


def flatten(source: Path) -> str:
    """The text of a file one folder below the include root, with each header in place once."""
    root = source.parent.parent
    seen: set[str] = set()

    def lines_of(path: Path) -> list[str]:
        lines = []
        for line in path.read_text(encoding="utf-8").splitlines():
            include = INCLUDE.match(line)
            if include and include[1] not in seen:
                seen.add(include[1])
                lines += lines_of(root / include[1])
            elif not include and line != "#pragma once":
                lines.append(line)
        return lines

    return "\n".join(lines_of(source)) + "\n"


def embed(source: Path) -> str:
    """A C++ file that defines the string which gpu/source.h declares."""
    return (
        '#include "gpu/source.h"\n'
        f'const char* const ax::gpu::kKernelSource = R"kernels({flatten(source)})kernels";\n'
    )


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(embed(Path(sys.argv[1])), encoding="utf-8")
