"""Compile the Metal kernels into a metallib, and write a header that tells the launcher its name.

usage: metallib.py [--required] METALLIB HEADER

The package also works without one, from its embedded source. So unless it is required, a Metal
compiler that is missing leaves no metallib, one that refuses a family leaves that family out, and
the build goes on.
"""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from embed import SOURCE, families

#: The oldest macOS that MLX runs on. A metallib built for a newer one would not load there.
TARGET = "-mmacosx-version-min=14.0"
#: The language is that of this macOS, whatever the Xcode.
FLAGS = (
    "-std=metal3.1",
    "-fno-fast-math",
    "-ffp-contract=off",
    "-Wall",
    "-Wno-c++17-extensions",
    f"-I{SOURCE}",
)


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


def compile_family(family: str, folder: Path) -> Path | MetalError:
    source, compiled = folder / f"{family}.metal", folder / f"{family}.air"
    headers = ["runtime/metal/dialect.h", f"families/{family}/kernels.h"]
    source.write_text("".join(f'#include "{header}"\n' for header in headers), encoding="utf-8")
    try:
        metal(TARGET, *FLAGS, "-c", source, "-o", compiled)
    except MetalError as error:
        return error
    return compiled


def build(metallib: Path) -> str:
    """Why there is no metallib or it lacks a family, or nothing if it is whole."""
    metallib.unlink(missing_ok=True)  # an earlier build's
    try:
        metal("--version")
    except MetalError:
        return "There is no Metal compiler."
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda name: compile_family(name, metallib.parent), families()))
    errors = [result for result in results if isinstance(result, MetalError)]
    try:
        if parts := [result for result in results if isinstance(result, Path)]:
            metal(TARGET, *parts, "-o", metallib)
    except MetalError as error:
        metallib.unlink(missing_ok=True)
        errors.append(error)
    warning = "warning: The Metal compiler failed. Please report its message above."
    return "\n".join([*map(str, errors), warning]) if errors else ""


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--required", action="store_true")
    parser.add_argument("metallib", type=Path)
    parser.add_argument("header", type=Path)
    args = parser.parse_args()
    if problem := build(args.metallib):
        if args.required:
            sys.exit(f"{problem} AXPBY_REQUIRE_METALLIB is set, so the build stops.")
        print(f"{problem} What is missing will be compiled at run time.")
    name = args.metallib.name if args.metallib.exists() else ""
    args.header.write_text(f'#define AX_METALLIB "{name}"\n', encoding="utf-8")


if __name__ == "__main__":
    main()
