"""The CPU kernels of Apple silicon, run under qemu, give the bits that this machine's give."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tools.metal.toolchain import SOURCE, cached, clang, llvm, program, run, with_headers

pytestmark = pytest.mark.toolchain

SOURCES = [Path(__file__).parent / "fixtures/cpu_kernels.cpp", *sorted(SOURCE.rglob("loops.cpp"))]
FLAGS = ["-std=c++20", "-O2", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]

#: The floating-point members of ax::Type. The parts of a complex number are compared as floats.
FLOATS = {".9": np.float16, ".10": np.float32, ".11": np.float64, ".12": ml_dtypes.bfloat16}
FLOATS[".13"] = np.float32


def results(folder, target, emulator):
    flags = [*FLAGS, *target, "-DAX_ISA=tested"]
    texts = [text for source in SOURCES for text in with_headers(source, [SOURCE]).values()]
    command = (clang(), *flags, f"-I{SOURCE}", *SOURCES, "-o")
    executable = cached("cpu_kernels", [*texts, flags], lambda out: run(*command, out))
    folder.mkdir()
    run(*emulator, executable, folder)
    return {
        file.name: np.fromfile(file, FLOATS.get(file.suffix, "u1")) for file in folder.iterdir()
    }


def agree(name, ours, theirs):
    with np.errstate(all="ignore"):
        if ours.dtype == np.float64 and not name.startswith("from_"):
            # float64 functions call the C library, whose last bits differ between processors.
            return np.allclose(ours, theirs, rtol=1e-12, atol=0, equal_nan=True)
        bits = f"u{ours.itemsize}"
        return ((ours.view(bits) == theirs.view(bits)) | np.isnan(ours) & np.isnan(theirs)).all()


def test_same_bits(tmp_path):
    program("aarch64-linux-gnu-g++", "g++-aarch64-linux-gnu")  # for its libraries
    arm = ["--target=aarch64-linux-gnu", "-static", f"--ld-path={llvm('ld.lld', 'lld')}"]
    qemu = [program("qemu-aarch64", "qemu-user")]
    with ThreadPoolExecutor() as pool:
        emulated = pool.submit(results, tmp_path / "neon", arm, qemu)
        native = results(tmp_path / "native", ["-march=native"], [])
    neon = emulated.result()
    assert (
        neon.keys() == native.keys() >= {"axpby.10", "from_10.9", "sum_0.10", "loss_0_gradient.10"}
    )
    assert [name for name in sorted(neon) if not agree(name, neon[name], native[name])] == []
