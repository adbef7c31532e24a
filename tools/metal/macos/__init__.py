"""Runs the project's CMake build as on an arm64 Mac, with stand-ins for Apple's tools."""

import functools
import importlib.metadata
import json
import os
import shlex
import sys
import sysconfig
from pathlib import Path

from tools.metal.toolchain import ROOT, cached, llvm, program, run


@functools.cache
def mlx_for_macos() -> Path:
    """The `mlx` folder of MLX's Metal wheel: headers, libmlx.dylib and the CMake package."""
    wheel = f"mlx-metal=={importlib.metadata.version('mlx')}"
    install = (sys.executable, "-m", "pip", "install", "--platform=macosx_14_0_arm64", wheel)
    options = ("--only-binary=:all:", "--no-deps", "--target")
    return cached("mlx-metal", [wheel], lambda folder: run(*install, *options, folder)) / "mlx"


class Build:
    """A build folder. Its stand-ins are in `bin`, and xcrun records its calls."""

    def __init__(self) -> None:
        # Builds are incremental, but CMake would not notice a change of compiler.
        stand_in = Path(__file__).with_name("compiler.py").read_text(encoding="utf-8")
        zig = importlib.metadata.version("ziglang")
        self.folder = cached("macos", [stand_in, zig], Path.mkdir)
        self.compiler = self.folder / "bin" / "c++"
        self._log = self.folder / "xcrun.jsonl"

    def _write_stand_ins(self, metal: str) -> None:
        self.compiler.parent.mkdir(parents=True, exist_ok=True)
        xcrun = ["--log", str(self._log), f"--metal={metal}"]
        for name, arguments in {"c++": ["compiler"], "xcrun": ["xcrun", *xcrun]}.items():
            module, *options = arguments
            command = shlex.join([sys.executable, "-m", f"{__name__}.{module}", *options])
            script = self.compiler.with_name(name)
            script.write_text(
                f'#!/bin/sh\nPYTHONPATH={shlex.quote(str(ROOT))} exec {command} "$@"\n'
            )
            script.chmod(0o755)

    def _cmake(self, *arguments: str | Path) -> str:
        cmake = program("cmake", "cmake")
        path = f"PATH=path_list_prepend:{self.compiler.parent}"
        return run(cmake, "-E", "env", "--modify", path, cmake, *arguments)

    def configure(self, metal: str = "works", requires_metallib: bool = False) -> str:
        """`metal` is what becomes of a call to Apple's compiler: see xcrun.py."""
        self._write_stand_ins(metal)
        self._forget_metallib()
        settings = {
            "AXPBY_REQUIRE_METALLIB": requires_metallib,
            "CMAKE_SYSTEM_NAME": "Darwin",
            "CMAKE_SYSTEM_VERSION": "23.0",
            "CMAKE_SYSTEM_PROCESSOR": "arm64",
            "CMAKE_CXX_COMPILER": self.compiler,
            "CMAKE_AR": llvm("llvm-ar"),
            "CMAKE_RANLIB": llvm("llvm-ranlib"),
            "CMAKE_INSTALL_NAME_TOOL": llvm("llvm-install-name-tool"),
            "CMAKE_BUILD_TYPE": "Release",
            # Nothing runs, and unoptimised code refers to every symbol that optimised code does.
            "CMAKE_CXX_FLAGS_RELEASE": "-O0",
            "CMAKE_PROJECT_INCLUDE": Path(__file__).with_name("faster.cmake"),
            "MLX_DIR": mlx_for_macos() / "share/cmake/MLX",
            "Python_EXECUTABLE": sys.executable,
            # For another system, CMake looks for the headers only in the usual folders.
            "Python_INCLUDE_DIR": sysconfig.get_path("include"),
        }
        options = [f"-D{name}={value}" for name, value in settings.items()]
        return self._cmake("-S", ROOT, "-B", self.folder, "-G", "Ninja", *options)

    def install(self, prefix: Path) -> str:
        """Returns what the build printed."""
        printed = self._cmake("--build", self.folder, "--parallel", str(os.cpu_count()))
        self._cmake("--install", self.folder, "--prefix", prefix)
        return printed

    def _forget_metallib(self) -> None:
        """So that the next build calls xcrun, and the record holds that build's calls alone."""
        for made in [self._log, self.folder / "metallib.h"]:
            made.unlink(missing_ok=True)

    def metal_calls(self) -> list[list[str]]:
        """The arguments of each `xcrun metal` that made a file."""
        calls = map(json.loads, self._log.read_text().splitlines())
        return [call for call in calls if "-o" in call]

    def inputs_of(self, target: str) -> set[Path]:
        """The files whose change would make the target again."""
        listing = run(program("ninja", "ninja-build"), "-C", self.folder, "-t", "inputs", target)
        return set(map(Path, shlex.split(listing)))
