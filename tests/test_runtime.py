"""Settings, the command line, and imports that cannot work."""

import json
import os
import shlex
import sys

import mlx.core as mx
import pytest

import mlx_axpby as ax
from processes import ROOT, python

THREADS = "import mlx_axpby as ax; print(ax.get_num_threads())"


def test_info():
    info = ax.info()
    assert (info["version"], info["mlx"]) == (ax.__version__, mx.__version__)
    assert (info["gpu"] is not None) == mx.is_available(mx.gpu)


def test_the_thread_count(set_threads):
    set_threads(3)
    assert ax.get_num_threads() == ax.info()["threads"] == 3
    for bad, error in [(0, ValueError), (10**30, ValueError), (1.5, TypeError), (True, TypeError)]:
        with pytest.raises(error, match=r"^\[set_num_threads\] n must be"):
            ax.set_num_threads(bad)
    assert python("-c", THREADS, AXPBY_NUM_THREADS="5").stdout == "5\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has affinity")
def test_threads_follow_the_affinity():
    pin = f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}]); "
    assert python("-c", pin + THREADS, AXPBY_NUM_THREADS="").stdout == "1\n"


@pytest.mark.parametrize("name", ["AXPBY_NUM_THREADS", "AXPBY_CPU_ISA", "AXPBY_SHORTCUTS"])
def test_a_bad_setting_stops_the_import(name):
    assert f"[mlx_axpby] {name}" in python("-c", THREADS, check=False, **{name: "many"}).stderr


@pytest.mark.parametrize(
    ("setup", "found"),
    [
        ("import mlx.core; mlx.core.__version__ = '0.1.2'", "but MLX 0.1.2 is installed"),
        ("import sys; sys.modules['mlx.core'] = None", "with one of its back ends"),
    ],
)
def test_another_mlx_stops_the_import(setup, found):
    last = python("-c", f"{setup}; import mlx_axpby", check=False).stderr.splitlines()[-1]
    assert last.startswith("ImportError")
    assert found in last
    assert "pip install" in last


@pytest.mark.parametrize(
    ("origin", "source"),
    [
        ({"url": "file:///a", "dir_info": {"editable": True}}, ["--editable", "file:///a"]),
        ({"url": "file:///a", "vcs_info": {"vcs": "git", "commit_id": "1"}}, ["git+file:///a@1"]),
        ({"url": "file:///a.whl"}, ["."]),
    ],
)
def test_after_an_upgrade_of_mlx_the_error_says_how_to_rebuild(tmp_path, origin, source):
    (noted := tmp_path / "mlx_axpby-0.dist-info").mkdir()
    (noted / "direct_url.json").write_text(json.dumps(origin))
    script = "import mlx.core; mlx.core.__version__ = '1.0.0'; import mlx_axpby"
    error = python("-c", script, check=False, PYTHONPATH=str(tmp_path)).stderr.splitlines()[-1]
    command = shlex.split(error.rpartition(": ")[2])
    assert command[:5] == ["AXPBY_MLX=1.0.0", sys.executable, "-m", "pip", "install"]
    assert command[-len(source) :] == source


@pytest.mark.parametrize(
    ("suffix", "setting", "expected"),
    [("", "", True), ("", "0", False), (".dev1", "", False), (".dev1", "1", True)],
)
def test_shortcuts_are_taken_only_with_a_tested_release(suffix, setting, expected):
    script = f"import mlx.core as mx; mx.__version__ += {suffix!r}; import mlx_axpby as ax"
    found = python("-c", f"{script}; print(ax.info()['shortcuts'])", AXPBY_SHORTCUTS=setting).stdout
    assert found == f"{expected}\n"


def test_an_mlx_of_another_nanobind_stops_the_import():
    """To our nanobind, such an MLX is a module that has registered no classes."""
    setup = f"""
import ctypes, sys, types, mlx
for path in mlx.__path__:
    for library in __import__("glob").glob(path + "/lib/libmlx.*"):
        ctypes.CDLL(library)
mlx.core = sys.modules["mlx.core"] = types.ModuleType("mlx.core")
mlx.core.__version__ = "{mx.__version__}"
import mlx_axpby
"""
    last = python("-c", setup, check=False).stderr.splitlines()[-1]
    assert last.startswith("ImportError")
    assert "built with nanobind 3." in last
    assert "pip install" in last


def test_bench_writes_its_rows(tmp_path):
    options = ["--only=^axpby$", "--sizes=8", "--dtypes=float32", "--layouts=transposed"]
    python("-m", "mlx_axpby", "bench", *options, "--json", tmp_path / "rows.json")
    (row,) = json.loads((tmp_path / "rows.json").read_text())["rows"]
    assert (row["op"], row["shape"], row["bytes"]) == ("axpby", [16, 16], 3 * 4 * 256)
    assert set(row["seconds"]) == {"ax", "mlx", "mx.compile"}
    assert row["copy_seconds"] > 0

    summary = python(ROOT / "benchmarks/summary.py", tmp_path / "rows.json").stdout
    speedup = row["seconds"]["mlx"] / row["seconds"]["ax"]
    assert f"| linear | {speedup:.2f} ({speedup:.2f}) |" in summary
    python(ROOT / "benchmarks/plot.py", tmp_path / "rows.json", "--output", tmp_path / "rows.png")
    assert (tmp_path / "rows.png").read_bytes().startswith(b"\x89PNG")
