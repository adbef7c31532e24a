"""Launch plans follow the chip, and the emulator is as unkind as one."""

import shutil

import mlx.core as mx
import pytest

import mlx_axpby as ax
from checking import run_check
from mlx_axpby import _ext
from tools.metal import emulator

pytestmark = pytest.mark.toolchain


@pytest.fixture
def emulate(tmp_path, monkeypatch):
    """A launcher asks for the chip once, so each gets a copy of the library."""

    def start(chip):
        monkeypatch.setenv("AXPBY_EMULATOR_CHIP", chip)
        library = emulator.build()
        _ext._emulate_gpu(str(shutil.copytree(library.parent, tmp_path / chip) / library.name))

    yield start
    _ext._emulate_gpu("")


def entry_points_of(result):
    _ext._start_recording(dry_run=True)
    mx.eval(result)
    return [kernel.entry_point for kernel in _ext._stop_recording()]


@pytest.mark.parametrize(
    ("chip", "cores"),
    [
        ("Apple M1", 8),
        ("Apple M4 Pro", 16),
        ("Apple M3 Max", 32),
        ("Apple M2 Ultra", 64),
        ("Apple Paravirtual device", 8),
    ],
)
def test_the_size_of_a_chip(emulate, chip, cores):
    emulate(chip)
    assert _ext._describe_gpu()["cores"] == cores


@pytest.mark.parametrize(("chip", "splits"), [("Apple M1", False), ("Apple M2 Ultra", True)])
def test_rows_are_split_only_to_fill_the_chip(emulate, chip, splits):
    emulate(chip)
    x = mx.ones((32, 100_000))
    assert ("reduce_partials" in entry_points_of(ax.sum(x, 1))) == splits
    assert ("loss_parts" in entry_points_of(ax.entropy(x))) == splits


@pytest.mark.parametrize(("length", "kernel"), [(4096, "staged"), (4100, "direct")])
def test_a_threadgroup_takes_half_of_a_cores_memory(emulate, length, kernel):
    emulate("Apple M1")
    taken = ax.take_along_axis(mx.ones((2, length)), mx.zeros((2, length), mx.int32))
    assert entry_points_of(taken) == [f"gather_{kernel}_32"]


def test_check_passes_on_the_largest_chip(emulate, capsys):
    """The suite runs on the smallest."""
    emulate("Apple M2 Ultra")
    assert run_check(capsys, "--families", "gather", "loss", "reduce")[1]["failures"] == []


@pytest.mark.parametrize("keeps", [False, True])
def test_subnormals(emulate, monkeypatch, keeps):
    emulate("Apple M1")
    monkeypatch.delenv("AXPBY_EMULATOR_KEEPS_SUBNORMALS", raising=False)
    if keeps:
        monkeypatch.setenv("AXPBY_EMULATOR_KEEPS_SUBNORMALS", "1")
    tiny, small = mx.array(2.0**-140), mx.array(2.0**-100)
    assert ax.affine(tiny, 2.0**40, 0).item() == 2.0**-100 * keeps
    assert ax.affine(small, 2.0**-40, 0).item() == 2.0**-140 * keeps
    assert ax.affine(mx.array(2.0**-24, mx.float16), 2, 0).item() == 2.0**-23
    assert (tiny * 2).item() == 2.0**-139  # on the same thread, after the kernels
