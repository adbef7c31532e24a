"""Build compile.cpp, which runs NVRTC on the kernels with no GPU, and print its path."""

import os
import subprocess
import sys
from pathlib import Path

import nvidia

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "axpby_ext"


def build(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    embedded, program = folder / "source.cpp", folder / "compile"
    embed = [sys.executable, ROOT / "cmake/embed.py", SOURCE / "cuda/kernels.cu", embedded]
    subprocess.run(embed, check=True)
    nvrtc = next(
        found for path in nvidia.__path__ for found in Path(path).glob("cu13/lib/libnvrtc.so.*")
    )
    sources = [Path(__file__).with_name("compile.cpp"), embedded]
    sources += [SOURCE / "cuda/compiler.cpp", SOURCE / "cuda/cache.cpp"]
    flags = ["-std=c++20", f"-I{SOURCE}", f"-Wl,--disable-new-dtags,-rpath,{nvrtc.parent}"]
    subprocess.run([os.getenv("CXX", "c++"), *flags, *sources, nvrtc, "-o", program], check=True)
    return program


if __name__ == "__main__":
    print(build(ROOT / "build/nvrtc"))
