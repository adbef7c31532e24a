"""Compile the Metal kernels into a metallib, and write a header that tells the launcher its name.

usage: metallib.py [--required] METALLIB HEADER

The package also works without one, from its embedded source. So unless it is required, a Metal
compiler that is missing or fails leaves no metallib, and the build goes on.
"""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from embed import SOURCE, families

#: The oldest macOS that MLX runs on. A metallib built for a newer one would not load there.
TARGET = "-mmacosx-version-min=14.0"
FLAGS = ("-fno-fast-math", "-ffp-contract=off", "-Wall", "-Wno-c++17-extensions", f"-I{SOURCE}")


class MetalError(Exception):
    """What `xcrun metal` printed when it failed."""


def metal(*arguments: str | Path) -> None:
    command = ["xcrun", "-sdk", "macosx", "metal", *arguments]
    try:
        subprocess.run(command, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except subprocess.CalledProcessError as error:
        raise MetalError(error.output.decode(errors="replace")) from error
    except OSError as error:
        raise MetalError(error) from error


def compile_family(family: str, folder: Path) -> Path:
    source, compiled = folder / f"{family}.metal", folder / f"{family}.air"
    headers = ["runtime/metal/dialect.h", f"families/{family}/kernels.h"]
    source.write_text("".join(f'#include "{header}"\n' for header in headers), encoding="utf-8")
    metal(TARGET, *FLAGS, "-c", source, "-o", compiled)
    return compiled


def build(metallib: Path) -> str:
    """Why there is no metallib, or nothing if there is."""
    try:
        metal("--version")
    except MetalError:
        return "There is no Metal compiler."
    try:
        with ThreadPoolExecutor() as pool:
            parts = list(pool.map(lambda name: compile_family(name, metallib.parent), families()))
        metal(TARGET, *parts, "-o", metallib)
    except MetalError as error:
        return f"{error}\nwarning: The Metal compiler failed. Please report its message above."
    return ""


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--required", action="store_true")
    parser.add_argument("metallib", type=Path)
    parser.add_argument("header", type=Path)
    args = parser.parse_args()
    if problem := build(args.metallib):
        args.metallib.unlink(missing_ok=True)  # an earlier build's, or half of this one's
        if args.required:
            sys.exit(f"{problem} AXPBY_REQUIRE_METALLIB is set, so the build stops.")
        print(f"{problem} The kernels will be compiled at run time.")
    name = "" if problem else args.metallib.name
    args.header.write_text(f'#define AX_METALLIB "{name}"\n', encoding="utf-8")


if __name__ == "__main__":
    main()
