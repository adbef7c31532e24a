"""Every test that takes `backend` runs once on each back end."""

import gc
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import mlx.core as mx
import pytest
from hypothesis import HealthCheck, settings

import mlx_axpby as ax
import subnormals
from mlx_axpby import _ext

KEEPS_SUBNORMALS = "AXPBY_EMULATOR_KEEPS_SUBNORMALS"

# On CUDA, MLX would multiply some float32 matrices with 10 bits of each mantissa, and others not.
os.environ["MLX_ENABLE_TF32"] = "0"

settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        action="append",
        choices=["cpu", "gpu", "emulator"],
        help="may be repeated (default: every device present)",
    )
    parser.addoption("--sanitize", action="store_true", help="the run is under AddressSanitizer")


def chosen_backends(config):
    present = ["cpu", "gpu"] if mx.is_available(mx.gpu) else ["cpu"]
    return config.getoption("backend") or present


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    if config.getoption("sanitize"):
        mx.set_cache_limit(0)  # a reused buffer may be longer than its array


def pytest_runtest_setup(item):
    if item.get_closest_marker("shortcuts") and not ax.info()["shortcuts"]:
        pytest.skip("it measures what a shortcut saves")


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        metafunc.parametrize("backend", chosen_backends(metafunc.config), indirect=True)


def pytest_collection_modifyitems(config, items):
    """Tests that take no back end go with the CPU's."""

    def is_wanted(item):
        if "backend" not in item.fixturenames:
            return "cpu" in chosen_backends(config)
        return item.callspec.params["backend"] != "emulator" or not item.get_closest_marker("large")

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all the tests and all of PyTorch


@pytest.fixture(autouse=True)
def _cpu_by_default():
    with mx.stream(mx.cpu):
        yield


@pytest.fixture(autouse=True)
def _no_cached_buffers_where_memory_is_measured(request):
    """MLX may hand out a freed buffer that is two pages too long, and then does not donate it."""
    if hasattr(request.module, "peak_bytes_of"):
        mx.clear_cache()


@pytest.fixture(scope="session")
def emulator_library(request):
    from tools.metal import emulator

    return str(emulator.build(sanitize=request.config.getoption("sanitize")))


@pytest.fixture
def backend(request, monkeypatch):
    """Makes a back end the default, and gives its name."""
    if request.param == "emulator":
        _ext._emulate_gpu(request.getfixturevalue("emulator_library"))
        monkeypatch.setattr(subnormals, "may_flush", KEEPS_SUBNORMALS not in os.environ)
    elif request.param == "gpu":
        monkeypatch.setattr(subnormals, "may_flush", ax.info()["gpu"] == "metal")
    with mx.stream(mx.gpu if request.param == "gpu" else mx.cpu):
        yield request.param
        mx.synchronize()
    _ext._emulate_gpu("")


@pytest.fixture
def on_cpu(request, backend):
    """Evaluates a call on the CPU's own kernels, whatever the back end."""

    def evaluate(function, *inputs):
        mx.eval(inputs)
        _ext._emulate_gpu("")
        with mx.stream(mx.cpu):
            result = function(*inputs)
            mx.eval(result)
        if backend == "emulator":
            _ext._emulate_gpu(request.getfixturevalue("emulator_library"))
        return result

    return evaluate


@pytest.fixture(scope="module")
def foreign_stream():
    """One of another thread, on which MLX refuses to evaluate."""
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit(mx.new_stream, mx.cpu).result()


@pytest.fixture
def uncompiled():
    """Where MLX's compiler for the CPU would take most of a test's time."""
    mx.disable_compile()
    yield
    mx.enable_compile()


@pytest.fixture
def set_limits():
    """Changes thresholds (core/limits.h) for one test, so that small arrays reach every path."""
    before = {}

    def change(**limits):
        mx.synchronize()
        for name, value in limits.items():
            before.setdefault(name, _ext._limit(name))
            _ext._set_limit(name, value)

    yield change
    change(**before)


@pytest.fixture
def set_threads():
    before = ax.get_num_threads()
    yield ax.set_num_threads
    ax.set_num_threads(before)
