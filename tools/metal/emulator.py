"""Builds the Metal emulator: a launcher that `mlx_axpby._ext._emulate_gpu` can load.

It is the real Metal launcher, compiled against shadow/ in place of MLX's Metal back end, with
runtime/ in place of the GPU and the real kernels compiled for the host. A kernel that breaks a rule
makes `mx.eval` raise RuntimeError.
"""

import os
import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.families import FAMILIES, embed, entry_points, flatten, kernels_of
from tools.metal.compiler import SANITIZE, compile_kernels
from tools.metal.toolchain import (
    HERE,
    SOURCE,
    Unavailable,
    cached,
    clang,
    mlx_folder,
    run,
    with_headers,
)

METALLIB = "mlx_axpby.metallib"


def host_flags(source: Path = SOURCE, metallib: str = METALLIB) -> list[str]:
    """How the launcher, the shadow and the runtime are compiled."""
    return [
        *("-std=c++20", "-DNDEBUG", f'-DAX_METALLIB="{metallib}"', "-Wall", "-Wextra"),
        *(f"-I{HERE / 'shadow'}", f"-I{HERE}", f"-I{source}", f"-isystem{mlx_folder()}/include"),
    ]


def _compile_host(
    files: Iterable[Path], sanitize: bool, source: Path = SOURCE, metallib: str = METALLIB
) -> list[Path]:
    code = ["-O2", "-fPIC", "-fvisibility=hidden", "-fno-omit-frame-pointer"]
    code += SANITIZE if sanitize else ()

    def compile_one(file: Path) -> Path:
        texts = with_headers(file, [HERE / "shadow", HERE, source])
        name = metallib if "AX_METALLIB" in texts[file] else ""
        command = (clang(), *host_flags(source, metallib), *code, "-c", file, "-o")
        return cached(
            f"{file.stem}.o", [*texts.values(), name, code], lambda out: run(*command, out)
        )

    with ThreadPoolExecutor() as pool:
        return list(pool.map(compile_one, sorted(files)))


def _link(name: str, *arguments: str | Path) -> Path:
    command = (clang(), "-shared", "-fPIC", *arguments, "-o")
    return cached(name, command, lambda out: run(*command, out))


def build_metallib(*kernels: Path | str, sanitize: bool = False) -> Path:
    """What the shadow of MLX's device loads in place of a metallib."""
    boost = "libboost_context.so"
    if run(clang(), f"-print-file-name={boost}").strip() == boost:
        raise Unavailable("The Metal emulator needs the Debian package libboost-context-dev.")
    runtime = _compile_host(HERE.glob("runtime/*.cpp"), sanitize)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = [*pool.map(lambda each: compile_kernels(each, sanitize), kernels), *runtime]
    return _link("kernels.so", "--rtlib=compiler-rt", *objects, "-lboost_context")


def build_host(
    files: Iterable[Path], sanitize: bool = False, source: Path = SOURCE, metallib: str = METALLIB
) -> Path:
    """A library of code that calls MLX's Metal back end, with the shadow in its place."""
    objects = _compile_host([*files, *HERE.glob("shadow/*.cpp")], sanitize, source, metallib)
    mlx = mlx_folder() / "lib"
    return _link("host.so", *objects, f"-L{mlx}", "-lmlx", f"-Wl,-rpath,{mlx}")


def run_time_source(family: str, kernels: Iterable[str] = (), source: Path = SOURCE) -> str:
    """What the launcher gives the run-time compiler, if `kernels` is one entry point."""
    instances = "".join(f"AX_INSTANTIATE({name})\n" for name in kernels)
    return f"#define AX_ONE_KERNEL\n{flatten('metal', family, source)}{instances}"


def build(sanitize: bool = False, source: Path = SOURCE, metallib: str = METALLIB) -> Path:
    """The emulator's library, for the sources under `source`.

    With `sanitize`, only a process that tools.sanitize has started can load it. An
    empty `metallib` is the build of a Mac without a working Metal compiler.
    """
    definition = embed("metal", source)
    embedded = cached("source.cpp", [definition], lambda out: out.write_text(definition, "utf-8"))
    with ThreadPoolExecutor() as pool:
        files = [*source.glob("runtime/metal/*.cpp"), embedded]
        host = pool.submit(build_host, files, sanitize, source, metallib)
        kernels = [kernels_of(family, source) for family in FAMILIES]
        parts = {metallib: build_metallib(*kernels, sanitize=sanitize)} if metallib else {}
    # What the run-time compiler will be given, but for the last line, and all that it may make.
    texts = {f"embedded_{family}": run_time_source(family, (), source) for family in FAMILIES}
    for family in FAMILIES:
        whole = run_time_source(family, entry_points(family, source), source)
        parts[f"embedded_{family}.so"] = build_metallib(whole, sanitize=sanitize)
    parts["emulator.so"] = host.result()

    def gather(library: Path) -> None:
        for name, text in texts.items():
            library.with_name(f"{name}.metal").write_text(text, encoding="utf-8")
        for name, part in parts.items():
            shutil.copy(part, library.with_name(name))

    return cached("emulator.so", [parts], gather)


if __name__ == "__main__":
    print(build())
