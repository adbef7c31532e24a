"""Threads, processes, interruptions, long runs and huge arrays."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import mlx.core as mx
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import assert_identical, assert_ulps, to_numpy
from families.loss.records import log_softmax
from processes import python

PRELUDE = """
import mlx.core as mx
import mlx_axpby as ax

def work(n=1 << 20):
    x = ax.exp(mx.zeros((n // 1024, 1024)))
    return ax.sum(ax.axpby(x, x[::-1], 1, 2))
"""


def script(folder, body):
    path = folder / "script.py"
    path.write_text(PRELUDE + textwrap.dedent(body))
    return path


def every_family(seed):
    x = mx.random.normal((300, 700), key=mx.random.key(seed))

    def loss(a):
        chosen = ax.take_along_axis(ax.tanh(a), mx.full((300, 400), seed), 1)
        return ax.mean(ax.entropy(ax.axpby(a, a[::-1], 0.5, 2))) + ax.max(chosen[:, 0])

    result = ax.clip_grad_norm([mx.grad(loss)(x)], 1e-3)[0][0]
    mx.eval(result)
    return result


@pytest.mark.large
def test_eight_threads_on_several_streams(backend):
    device = mx.default_device()

    def on_own_streams(seed):
        results = []
        for stream in [mx.new_stream(device), mx.new_stream(device)] * 3:
            with mx.stream(stream):
                results.append(every_family(seed))
        mx.clear_streams()
        return results

    with ThreadPoolExecutor(8) as pool:
        for seed, results in enumerate(pool.map(on_own_streams, range(8))):
            for result in results:
                assert_identical(result, every_family(seed))


def test_spawned_workers(tmp_path):
    body = """
    def total(n):
        return work(n).item()

    if __name__ == "__main__":
        import multiprocessing
        with multiprocessing.get_context("spawn").Pool(2) as pool:
            assert pool.map(total, [1 << 20, 1 << 21]) == [3 << 20, 3 << 21]
    """
    python(script(tmp_path, body))


def test_a_forked_data_loader_exits_cleanly(tmp_path):
    body = """
    import multiprocessing

    def load(queue):
        queue.put(sum(range(10)))

    context = multiprocessing.get_context("fork")
    for _ in range(5):
        pending = work()
        mx.async_eval(pending)
        queue = context.Queue()
        child = context.Process(target=load, args=(queue,))
        child.start()
        assert queue.get(timeout=60) == 45
        child.join(60)
        assert child.exitcode == 0
        assert pending.item() == 3 << 20
    """
    python(script(tmp_path, body))


def test_exit_with_work_pending(tmp_path):
    done = python(script(tmp_path, "mx.async_eval([work(1 << 23) for _ in range(10)])"))
    assert done.stderr == ""


def test_ctrl_c(tmp_path):
    body = """
    import signal
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        mx.eval(work())
        print("working", flush=True)
        while True:
            mx.eval(work(1 << 22))
    except KeyboardInterrupt:
        print(work().item())
    """
    with subprocess.Popen(
        [sys.executable, script(tmp_path, body)], stdout=subprocess.PIPE
    ) as child:
        assert child.stdout.readline() == b"working\n"
        child.send_signal(signal.SIGINT)
        assert float(child.communicate(timeout=60)[0]) == 3 << 20
    assert child.returncode == 0


def test_an_allocation_that_fails(tmp_path):
    body = """
    mx.set_default_device(mx.cpu)
    huge = mx.broadcast_to(mx.array(1.0), (1 << 30, 1 << 26, 2))

    def on_tree(a):
        return ax.tree_axpby([a[0, 0], a], [a[0, 0], a], 1, 1)

    for call in [ax.exp, ax.entropy, lambda a: ax.sum(a, -1), on_tree]:
        try:
            mx.eval(call(huge))
        except (RuntimeError, MemoryError):
            print("refused")
    assert work().item() == 3 << 20
    """
    assert python(script(tmp_path, body)).stdout.split() == ["refused"] * 4


def resident_bytes():
    size = subprocess.run(["ps", "-o", "rss=", str(os.getpid())], capture_output=True, check=True)
    return 1024 * int(size.stdout)


@pytest.mark.large
def test_100000_steps_with_flat_memory(backend):
    def run(x, steps):
        for step in range(steps):
            if step % 100 == 0:
                slope = mx.grad(lambda a: ax.sum(ax.kl_div(a, a[::-1])))(x)
                x = ax.take_along_axis(ax.clip_grad_norm(slope + x, 9)[0], mx.argsort(x), -1)
                mx.eval(x)
            x = ax.axpby(x, x[::-1], 0.9, 0.1)
        mx.eval(x)
        mx.synchronize()
        return x

    x = run(mx.arange(16.0).reshape(4, 4), 10_000)
    active, resident = mx.get_active_memory(), resident_bytes()
    x = run(x, 90_000)
    assert mx.isfinite(x).all()
    assert mx.get_active_memory() <= active + (1 << 16)
    assert resident_bytes() < resident + (4 << 20)


def test_idle_threads_sleep():
    mx.eval(ax.exp(mx.zeros(1 << 20)))
    time.sleep(0.05)
    before = time.process_time()
    time.sleep(0.5)
    assert time.process_time() - before < 0.25


@pytest.mark.large
@pytest.mark.slow
def test_more_than_2_to_the_31_elements(backend):
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 15e9:
        pytest.skip("needs 9 GB")
    rows, columns = (1 << 15) + 3, 1 << 16
    down, across = np.arange(rows) % 7, np.arange(columns) % 5
    x = ax.axpby(mx.array(down, mx.bfloat16)[:, None], mx.array(across, mx.bfloat16), 1, 1)
    last = down[-1] + across + 0.0
    assert_ulps(x[-1], last, 0)
    assert_ulps(ax.negative(x[::-1])[0], -last, 0)
    assert_ulps(ax.sum(x, 0, dtype=mx.float32), down.sum() + rows * across + 0.0, 0)
    assert_ulps(ax.max(x, 1), down + 4.0, 0)
    assert_ulps(ax.take_along_axis(x, mx.full((1, columns), -1), 0)[0], last, 0)
    squares = columns * down @ down + 2 * down.sum() * across.sum() + rows * across @ across
    assert_ulps(ax.global_norm([x]), np.sqrt(squares), 2)
    assert_ulps(ax.tree_axpby([x], [x], 1, 1)[0][-1], 2 * last, 0)
    targets = mx.full(rows, 4)
    (picked,), (slope,) = mx.vjp(lambda a: ax.logprobs(a, targets), [x], [mx.ones(rows)])
    assert_ulps(picked, np.full(rows, log_softmax(last)[4]), 4)
    assert_ulps(slope[-1], (np.arange(columns) == 4) - np.exp(log_softmax(last)), 1)
    assert to_numpy(x[-1, -1]) == last[-1]
    del x, slope
    mx.clear_cache()


def test_a_long_chain_of_ops_does_not_wait_for_ever(request, backend):
    """MLX waits for the queue to shorten. The emulator is built by another compiler than MLX."""
    library = request.getfixturevalue("emulator_library") if backend == "emulator" else ""
    script = f"""
import faulthandler
ax._ext._emulate_gpu({library!r})
faulthandler.dump_traceback_later(120, exit=True)
x = mx.zeros(2048)
for length in range(40, 80):
    for _ in range(length):
        x = ax.affine(x, 1, 1)
    x = x.reshape(-1, 1) if x.ndim == 1 else x.reshape(-1)
    mx.eval(x)
print(x.max().item())
"""
    assert float(python("-c", PRELUDE + script).stdout) == sum(range(40, 80))
