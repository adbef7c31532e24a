"""A run stays under `--max-memory`, learns the same, and refuses a limit that is too small."""

import gc
import json
import re
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import mlx.core as mx
import pytest

pytest.importorskip("mlx_lm")

import mlx_axpby as ax
from lm.runs import TRAIN, assert_same_changes, row, weights, write_rows
from mlx_axpby._info import on_gpu
from mlx_axpby.lm import _memory, _plan
from mlx_axpby.lm._memory import Climb
from mlx_axpby.lm._step import Stepper
from tools.lm import models

LONG = [row(10, 20 + 131 * i % 380, i) for i in range(8)]
SGD = "--train --optimizer sgd --learning-rate 0.01"
FLAGS = f"{SGD} --data long --num-layers -1 --batch-size 4 --iters 2"
PLAN = r"about (\S+) GB of .* up to ([\d,]+) positions, and (no|\d+)"


@pytest.fixture
def deep(run, monkeypatch):
    """Runs a model of six layers. Gives its output, and the peaks with all the cache allowed.

    There is one for each trial, and the last is that of the steps.
    """
    write_rows("long", train=LONG, valid=LONG[:3])
    config = json.loads(Path("float32/config.json").read_text()) | {"num_hidden_layers": 6}
    Path("deep").mkdir()
    for path in Path("float32").glob("*token*"):
        Path("deep", path.name).symlink_to(path.resolve())
    Path("deep/chat_template.jinja").symlink_to(Path("float32/chat_template.jinja").resolve())
    Path("deep/config.json").write_text(json.dumps(config))
    models.build("qwen3", num_hidden_layers=6, vocab_size=32).save_weights("deep/model.safetensors")
    peaks, limits, reset, limited = [], [], mx.reset_peak_memory, _memory.limited

    def note():
        (active, cache), peak = limits[-1], mx.get_peak_memory()
        # A GPU empties its cache as it nears the memory limit.
        peaks.append(max(peak, min(peak + cache, active)) if on_gpu() else peak + cache)
        reset()

    @contextmanager
    def noting(*pair):
        note()
        limits.append(pair)
        with limited(*pair):
            yield
        note()
        limits.pop()

    monkeypatch.setattr(mx, "reset_peak_memory", note)
    for module in ["_memory", "_model", "_plan", "_run"]:
        monkeypatch.setattr(f"mlx_axpby.lm.{module}.limited", noting)

    def deep(flags, status=0):
        gc.collect()
        mx.synchronize()
        reset()
        peaks[:], limits[:] = [], [(0, 0)]
        output = run(f"{FLAGS} {flags}", "deep", status)
        return output, [peak / 1e9 for peak in peaks[:-1]]  # the last follows the steps

    return deep


@pytest.mark.large
@pytest.mark.slow
def test_every_limit_is_kept_and_gives_the_same_adapters(deep, backend):
    deep("--iters 0 --adapter-path start")
    most = deep("--adapter-path ample")[1][-1]
    error, _ = deep("--max-memory 1e-6", status=1)
    least = float(re.search(r"needs at least (\S+) GB, but --max-memory is 0.000001 GB", error)[1])
    assert not Path("ours/adapters.safetensors").exists()
    assert "needs at least" in deep(f"--max-memory {0.7 * least}", status=1)[0]

    plans = []
    for limit in [least * (most / least) ** (i / 4) for i in range(5)]:
        output, peaks = deep(f"--max-memory {limit}")
        estimate, positions, layers = re.search(PLAN, output).groups()
        assert max(peaks) <= limit
        assert "of cache" in output or float(estimate) == pytest.approx(max(peaks), rel=0.15)
        assert_same_changes(weights(), weights("ample"), weights("start"), 1e-3)
        plans.append((0 if layers == "no" else int(layers), int(positions.replace(",", ""))))
    if on_gpu():
        return  # the workspaces of its libraries outweigh so small a model's activations
    assert plans[0][0] > plans[1][0] > plans[-1][0] == 0
    assert all(a[0] >= b[0] and a[1] <= b[1] for a, b in pairwise(plans))
    assert {positions for layers, positions in plans if layers} == {plans[0][1]}  # the longest row


def test_a_resumed_run_keeps_its_plan_unless_the_limit_changes(deep, monkeypatch):
    output, (*_, most) = deep("--iters 1")
    flags = f"--max-memory {0.7 * most}"
    first = re.search(PLAN, deep(flags)[0])[0]
    with monkeypatch.context() as hooks:
        hooks.delattr(Stepper, "trial")
        assert first in deep(f"{flags} --iters 3 --resume")[0]
    assert re.search(PLAN, deep("--iters 4 --resume")[0])[2] == re.search(PLAN, output)[2]


def test_a_held_out_row_that_does_not_fit_is_named(deep):
    write_rows("long", train=[row(2, 9)] * 4, valid=[row(10, 2000)])
    short = deep("--val-batches 0 --data data")[1][-1]
    error, _ = deep(f"--max-memory {1.2 * short}", status=1)
    assert "A held-out row of 2,016 tokens does not fit" in error


def test_weights_that_do_not_fit_are_not_loaded(run, monkeypatch):
    monkeypatch.setattr("mlx_axpby.lm._run.available", lambda: 50_000)
    assert re.search(r"weights of float32 alone take .* allows 0.00005 GB", run(TRAIN, status=1))


def test_the_limits_of_mlx_are_put_back(run):
    before = mx.set_memory_limit(123 << 20), mx.set_cache_limit(45 << 20)
    try:
        run(TRAIN)
    finally:
        assert (mx.set_memory_limit(before[0]), mx.set_cache_limit(before[1])) == (
            123 << 20,
            45 << 20,
        )


@pytest.mark.slow
def test_memory_is_flat_over_2000_steps(run):
    held = []

    class Callback:
        def on_train_loss_report(self, report):
            mx.synchronize()
            held.append((mx.get_active_memory(), report["peak_memory"]))

    mx.enable_compile()
    rows = [row(1 + i % 3, 1 + 5 * i % 23, i) for i in range(40)]
    settings = {"iters": 2000, "steps_per_report": 400, "save_every": 400, "num_layers": 1}
    ax.lm.train(model="float32", data=rows, batch_size=2, callback=Callback(), **settings)
    assert held[-1] == pytest.approx(held[1], rel=0.02)


GROWTHS = {
    "linear": lambda n: [1000 * n, 900 * n],
    "quadratic": lambda n: [100 * n + n * n, 2 * n * n],
    "gradients hide the activations": lambda n: [1000 * n, max(1000 * n, 900_000)],
    "a chunk of logits": lambda n: [200 * n + 3000 * min(n, 128), 300 * n],
}


@pytest.mark.parametrize("growth", GROWTHS)
@pytest.mark.parametrize("room", [1_000_000, 1_700_000, 3_000_000, 10**8])
def test_no_size_is_tried_that_does_not_fit(growth, room):
    resident, tried = mx.get_active_memory(), []

    def measure(size):
        tried.append(max(GROWTHS[growth](size)))
        return size, [resident + peak for peak in GROWTHS[growth](size)]

    found = Climb(measure).towards(4096, resident + _plan.USABLE * room)
    assert max(tried) <= room
    assert len(tried) <= 14
    assert found == 4096 or max(GROWTHS[growth](1.25 * found)) > _plan.USABLE * room


def test_logits_that_outweigh_small_sizes_do_not_end_the_search():
    resident = mx.get_active_memory()
    climb = Climb(lambda n: (n, [resident + 10 * n + 3000 * min(n, 128)]), fading=3000)
    assert climb.towards(4096, resident + 500_000, least=4096) == 4096


def planner_for(peak, budget):
    """Of 28 layers and a row of 312, whose trials hold `peak(positions, checkpointed layers)`."""
    planner, resident = object.__new__(_plan.Planner), mx.get_active_memory()
    planner.layers, planner.longest, planner.budget = 28, 312, resident + budget
    planner.settings = SimpleNamespace(grad_checkpoint=False)
    planner._climb = lambda saving: Climb(lambda n: (n, [resident + peak(n, saving.layers)]))
    return planner, resident


def test_a_trial_with_too_few_checkpoints_is_followed_by_one_with_more():
    planner, resident = planner_for(
        lambda n, layers: n * max(2000, 4500 - 100 * layers), 312 * 2820
    )
    assert planner._with_checkpoints(resident + 312 * 9000).saving.layers == 17


def test_a_row_that_fits_is_taken_though_the_line_to_it_does_not():
    planner, resident = planner_for(lambda n, _: 13_000 * min(n, 264) + 1000 * n, 3_750_000)
    assert planner._with_checkpoints(resident + 10**9).positions == 312
