"""Build compile.cpp, which runs NVRTC on the kernels with no GPU, and print its path."""

import os
import subprocess
from pathlib import Path

import nvidia

from tools.families import SOURCE, embed


def build(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    embedded, program = folder / "source.cpp", folder / "compile"
    embedded.write_text(embed("cuda"), encoding="utf-8")
    nvrtc = next(
        found for path in nvidia.__path__ for found in Path(path).glob("cu13/lib/libnvrtc.so.*")
    )
    sources = [Path(__file__).with_name("compile.cpp"), embedded]
    sources += [SOURCE / "runtime/cuda/compiler.cpp", SOURCE / "runtime/cuda/cache.cpp"]
    flags = ["-std=c++20", f"-I{SOURCE}", f"-Wl,--disable-new-dtags,-rpath,{nvrtc.parent}"]
    subprocess.run([os.getenv("CXX", "c++"), *flags, *sources, nvrtc, "-o", program], check=True)
    return program


if __name__ == "__main__":
    print(build(SOURCE.parent / "build/nvrtc"))
