"""Run clang-tidy on every C++ source, with the flags of a build folder.

usage: python -m tools.tidy BUILD [FILE...]
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.compile_commands import compilations

ROOT = Path(__file__).parent.parent.resolve()
#: Flags that only GCC knows, or that name the output.
DROPPED = ("-Wno-", "-fno-fat-lto", "-MD")


def flags_by_source(build: Path) -> dict[Path, list[str]]:
    """For a file that is compiled once for each instruction set, the flags of the last."""
    return {
        each.source: [flag for flag in each.flags if not flag.startswith(DROPPED)]
        for each in compilations(build)
    }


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
    usual = known[ROOT / "axpby_ext/core/primitive.cpp"]
    flags = [known.get(source) or [*extra_flags(source), *usual] for source in sources]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return 0 if all(list(pool.map(tidy, sources, flags))) else 1


if __name__ == "__main__":
    sys.exit(main())
