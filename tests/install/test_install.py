"""Every way to install, each into a new venv outside the checkout. `make install-check` runs it."""

import re
import subprocess
import sys
import zipfile

import pytest

from mlx_axpby._releases import TESTED
from processes import ROOT
from saved_model import save_tiny_model

pytestmark = pytest.mark.toolchain

MOST_WHEEL_BYTES = 15e6


@pytest.fixture(scope="module", autouse=True)
def _the_default_release():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("AXPBY_MLX", raising=False)
        yield


def run(*command, cwd=None):
    done = subprocess.run([*map(str, command)], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """Of what is committed."""
    folder = tmp_path_factory.mktemp("clone")
    run("git", "clone", "--quiet", ROOT, folder)
    return folder


@pytest.fixture(scope="module")
def built(clone):
    """The sdist, and the wheel that is built from it."""
    run(sys.executable, "-m", "build", cwd=clone)
    return {kind: next((clone / "dist").glob(f"*.{kind}")) for kind in ("tar.gz", "whl")}


def test_the_wheel(built):
    assert built["whl"].stat().st_size < MOST_WHEEL_BYTES
    with zipfile.ZipFile(built["whl"]) as wheel:
        names = wheel.namelist()
        contents = {name: wheel.read(name) for name in names}
    assert {name.partition("/")[0].partition("-")[0] for name in names} == {"mlx_axpby"}
    launcher = "libaxpby_metal.so" if sys.platform == "darwin" else "libaxpby_cuda.so"
    assert {f"mlx_axpby/{name}" for name in (launcher, "_ext.pyi", "py.typed")} <= set(names)
    paths = re.compile(
        rb"/(tmp|home|root|Users|private|var/folders)/[\w.-]+/[\w./-]*|site-packages"
    )
    assert {name: found[0] for name in names if (found := paths.search(contents[name]))} == {}


@pytest.mark.parametrize("source", ["wheel", "wheel-by-uv", "sdist", "git", "editable"])
def test_the_digits_example_runs(request, tmp_path, clone, source):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    installer = [python, "-m", "pip", "install"]
    if source == "wheel-by-uv":
        installer = [sys.executable, "-m", "uv", "pip", "install", "--python", python]
    if source == "git":
        run(*installer, "pip>=24.1")  # older ones refuse a URL with no host
        run(*installer, f"mlx-axpby[cpu,examples] @ git+{clone.as_uri()}")
    elif source == "editable":
        run(*installer, "--editable", f"{clone}[cpu,examples]")
    else:
        archive = request.getfixturevalue("built")["tar.gz" if source == "sdist" else "whl"]
        run(*installer, f"{archive}[cpu,examples]")
    output = run(python, clone / "examples/train_digits.py", cwd=tmp_path)
    assert float(output.rpartition("test accuracy: ")[2]) >= 0.95


@pytest.mark.parametrize("release", TESTED)
def test_a_wheel_for_each_release_of_mlx_trains_and_passes_check(request, clone, tmp_path, release):
    pytest.importorskip("mlx_lm")
    if release == [*TESTED][-1]:
        wheel = request.getfixturevalue("built")["whl"]
    else:
        run("env", f"AXPBY_MLX={release}", sys.executable, "-m", "build", "-wo", tmp_path, clone)
        (wheel,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    run(python, "-m", "pip", "install", f"{wheel}[cpu,lm]")
    assert run(python, "-c", "import mlx.core as mx; print(mx.__version__)") == f"{release}\n"
    run(python, "-m", "mlx_axpby", "check", cwd=tmp_path)
    for name in ["train", "valid"]:
        (tmp_path / f"{name}.jsonl").write_text('{"text": "The ferry to Ash leaves at six."}\n' * 4)
    flags = ["--model", save_tiny_model(tmp_path / "model", 0), "--data", ".", "--num-layers", 1]
    output = run(python.with_name("mlx_axpby.lora"), *flags, "--train", "--iters", 2, cwd=tmp_path)
    assert "lora: swapped 7 layers" in output
    assert (tmp_path / "adapters/adapters.safetensors").exists()
