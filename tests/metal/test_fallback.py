"""Without a metallib that loads, the launcher compiles the embedded source."""

import json
import re
import shutil

import mlx.core as mx
import pytest

import mlx_axpby as ax
from checking import run_check
from mlx_axpby import _load
from processes import ROOT, python
from tools.families import FAMILIES, kernels_of
from tools.metal import emulator

pytestmark = pytest.mark.toolchain


@pytest.fixture
def install(tmp_path):
    """Copies the emulator's folder, and returns the metallib's path there."""

    def copy(**options):
        library = emulator.build(**options)
        return shutil.copytree(library.parent, tmp_path / "package") / emulator.METALLIB

    yield copy
    ax._ext._emulate_gpu("")


def start(metallib):
    """Does what an import does on a Mac. Under pytest, an unexpected warning is an error."""
    ax._ext._emulate_gpu(str(metallib.with_name("emulator.so")))
    _load.start()


def assert_kernels_run():
    assert ax.axpby(mx.array([1.0, 2.0]), mx.array([3.0, 5.0]), 2.0, 10.0).tolist() == [32, 54]


def test_metallib_is_used(install):
    metallib = install()
    metallib.with_name("embedded_map.so").unlink()
    start(metallib)
    assert_kernels_run()


@pytest.mark.parametrize("contents", [None, b"not a library"], ids=["missing", "corrupt"])
def test_bad_metallib_warns_by_name(install, contents):
    metallib = install()
    metallib.unlink() if contents is None else metallib.write_bytes(contents)
    with pytest.warns(RuntimeWarning, match="compiled from source") as caught:
        start(metallib)
    assert f"Cannot load {metallib}," in str(caught[0].message)
    assert_kernels_run()


def test_build_without_a_metal_compiler_is_silent(install):
    metallib = install(metallib="")
    assert not metallib.exists()
    start(metallib)
    assert_kernels_run()


def test_check_command_reports_a_missing_metallib(install):
    metallib = install()
    metallib.unlink()
    library = str(metallib.with_name("emulator.so"))
    script = (
        f"import runpy, mlx_axpby; mlx_axpby._ext._emulate_gpu({library!r}); "
        "runpy.run_module('mlx_axpby', run_name='__main__')"
    )
    report = json.loads(python("-c", script, "check", "--json", "--only=^axpby$", cwd=ROOT).stdout)
    assert f"Cannot load {metallib}," in report["warning"]
    assert (report["passed"], report["kernels"]) == (True, "embedded source")


def test_only_the_family_in_use_is_compiled(install):
    metallib = install(metallib="")
    for family in set(FAMILIES) - {"map"}:
        metallib.with_name(f"embedded_{family}.so").unlink()
    start(metallib)
    assert_kernels_run()


def test_a_family_that_the_metallib_lacks_is_compiled_from_source(install):
    metallib = install()
    shutil.copy(emulator.build_metallib(kernels_of("map")), metallib)
    metallib.with_name("embedded_map.so").unlink()
    start(metallib)
    assert_kernels_run()
    assert ax.sum(mx.arange(5.0)).item() == 10


def test_a_kernel_that_does_not_compile_is_named(install, capsys):
    metallib = install(metallib="")
    metallib.with_name("embedded_loss.so").unlink()
    start(metallib)
    said = r"the GPU kernel loss_rows_\S+ Please report .* check --json(?s:.*)embedded_loss.so"
    with pytest.raises(RuntimeError, match=said):
        mx.eval(ax.entropy(mx.ones(4)))
    assert_kernels_run()
    status, report = run_check(capsys, "--only=^(entropy|affine)$")
    assert (status, report["devices"]["emulated metal"]["failed"]) == (1, ["entropy"])
    assert re.search(said, report["failures"][0]["error"])
