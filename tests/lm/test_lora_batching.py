"""Rows are joined or padded only where that is right, into few shapes that waste little."""

from pathlib import Path

import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim
import numpy as np
import pytest

pytest.importorskip("mlx_lm")

import mlx_axpby as ax
from lm.runs import Reference, assert_same_changes, metrics, row, weights, write_rows
from mlx_axpby import _ext
from mlx_axpby._attention import ways
from mlx_axpby.lm import _loss
from mlx_axpby.lm._batching import independence
from mlx_axpby.lm._batching.ladder import Ladder, Sample
from mlx_axpby.lm._batching.shapes import DEVICES, Row, Way
from mlx_axpby.lm._dropout import dropping_by_token
from tools.lm import models, updates

SGD = "--train --optimizer sgd --learning-rate 0.01 --steps-per-report 1"
RAGGED = [row(2 + 5 * i % 9, 3 + 37 * i % 60, i) for i in range(12)]
DYNAMIC = {"rope_scaling": {"type": "dynamic", "factor": 4.0}, "max_position_embeddings": 12}


@pytest.mark.parametrize(
    ("name", "changes", "said"),
    [
        ("llama", {}, "joined"),
        ("gemma2", {}, "joined"),
        ("gemma3_text", {}, "joined"),
        ("gemma3n", {}, ""),
        ("gpt_oss", {}, "joined"),
        ("gpt2", {}, "padded, since it depends on the position"),
        ("ministral3", {}, "padded, since it depends on the position"),
        ("hunyuan_v1_dense", {}, "padded, since it depends on the position"),  # a norm after rope
        ("lfm2", {}, "joined"),
        ("qwen3_5", {}, "joined"),
        ("mamba2", {}, "padded, since a layer mixes positions"),
        ("internlm2", DYNAMIC, "taken one at a time, since it computes something from the length"),
    ],
)
def test_an_update_is_that_of_one_unpadded_row_at_a_time(uncompiled, name, changes, said):
    way, faults = updates.compare(name, **changes)
    assert way.startswith(f"Rows are {said}")
    assert faults == []


@pytest.mark.parametrize("name", ["afm7", "mixtral"])
def test_the_same_with_checkpoints(uncompiled, name):
    """A layer of afm7 hands its keys to later ones through a cache."""
    assert updates.compare(name, grad_checkpoint=True)[1] == []


@pytest.mark.parametrize("gpu", ["cuda", "metal"])
def test_with_the_decisions_of_a_gpu(uncompiled, monkeypatch, gpu):
    monkeypatch.setattr(ways, "backend_of", lambda device: gpu)
    monkeypatch.setitem(DEVICES, "cpu", DEVICES[gpu])
    assert updates.compare("gemma3_text") == ("Rows are joined into one sequence.", [])


def scaled_from(position):
    return lambda x: x * (1 + 1e-4 * (mx.arange(x.shape[1]) >= position))[:, None].astype(x.dtype)


@pytest.mark.parametrize(
    ("change", "best"),
    [
        (lambda x: x, Way.JOINED),
        (scaled_from(5000), Way.PADDED),
        (lambda x: x + 1e-9 * mx.cumsum(x, 1), Way.PADDED),
        (lambda x: x + 1e-9 * mx.pad(x, [(0, 0), (1, 0), (0, 0)])[:, :-1], Way.PADDED),
        (lambda x: x * 1.0001 if x.shape[1] > 5000 else x, Way.ALONE),
        (lambda x: x + x.max(1, keepdims=True), Way.ALONE),
        (lambda x: x + x.max(0, keepdims=True), Way.JOINED),  # which has one row
    ],
)
def test_an_effect_is_found_however_weak_or_late(backend, uncompiled, change, best):
    model = models.build("qwen3", mx.bfloat16)
    model.model.norm = nn.Sequential(change, model.model.norm)
    ax.patch(model)
    assert next(way for way in Way if not independence.objection(model, way, 6000, 96)) is best


def test_rows_are_not_joined_without_our_attention(run, backend):
    assert "Rows are padded, since a layer mixes" in run(f"{SGD} --iters 1 --skip attention")


def steps_like_chats(seed, size, count):
    """Lengths with a median of 240 and a longest of 1,500, as benchmarks/texts.py gives them."""
    random = np.random.RandomState(seed)
    lengths = random.lognormal(np.log(160), 0.7, (count, size)).clip(0, 1420).astype(int) + 80
    counted = (lengths * random.uniform(0.2, 0.9, lengths.shape)).astype(int)
    return [
        sorted(map(Row, a.tolist(), b.tolist()))[::-1]
        for a, b in zip(lengths, counted, strict=True)
    ]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("size", "way"), [(1, Way.PADDED), (4, Way.JOINED), (32, Way.JOINED)])
def test_new_steps_take_few_shapes_and_little_padding(device, size, way):
    sample = Sample(steps_like_chats(0, size, 1000), Row(1500, 1350), way, DEVICES[device])
    ladder, steps = Ladder(sample, sample.wanted_positions()), steps_like_chats(1, size, 1000)
    shapes = [shape for step in steps for shape, _ in ladder.split(step)]
    assert len(set(shapes)) <= 12
    assert sum(s.positions for s in shapes) <= 1.15 * sum(r.length for step in steps for r in step)


@pytest.mark.parametrize("seed", range(20))
def test_any_step_is_split_into_shapes_that_hold_it(seed):
    random = np.random.RandomState(seed)
    longest, size, way = random.randint(2, 300), random.randint(1, 12), list(Way)[seed % 3]

    def step(most):
        lengths = random.randint(2, most + 1, size).tolist()
        return sorted(
            (Row(n, random.randint(1, n), i) for i, n in enumerate(lengths)), reverse=True
        )

    device = DEVICES[random.choice(list(DEVICES))]
    sample = Sample(
        [step(longest // 2 + 1) for _ in range(30)], Row(longest, longest - 1), way, device
    )
    most = longest + 7 + random.randint(400)
    ladder = Ladder(sample, most)
    for rows in [*(step(longest) for _ in range(30)), [Row(longest, longest - 1)] * size]:
        parts = list(ladder.split(rows))
        assert [row for _, part in parts for row in part] == rows
        assert all(shape.holds(part) and shape.positions <= most for shape, part in parts)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("flags", ["", "--grad-checkpoint", "--skip attention"])
def test_a_run_on_ragged_rows(run, backend, compiled, flags):
    if compiled:
        mx.enable_compile()
    write_rows("ragged", train=RAGGED)
    run(f"{SGD} --data ragged --mask-prompt --batch-size 12 --iters 2 {flags}")
    reference = Reference(mask_prompt=True)
    expected = reference.train(optim.SGD(0.01), RAGGED, RAGGED)
    assert list(metrics("loss").values()) == pytest.approx(expected, rel=1e-4)
    reference.assert_reached_by()
    assert flags == "--skip attention" or metrics("positions")[2] < 1.02 * metrics("tokens")[2]


def test_each_shape_is_compiled_once_and_the_cache_is_kept(run, monkeypatch):
    traced, caches, exact = [], [], _loss.cross_entropy

    def counting(logits, *args, **keywords):
        traced.append(logits.shape)
        return exact(logits, *args, **keywords)

    class Callback:
        def on_train_loss_report(self, report):
            caches.append(mx.get_cache_memory())
            monkeypatch.setattr(_loss, "cross_entropy", counting)

    mx.enable_compile()
    settings = {"iters": 150, "steps_per_report": 1, "save_every": 1000, "num_layers": 1}
    ax.lm.train(model="float32", data=RAGGED, callback=Callback(), **settings)
    assert 1 < len(traced) <= 12
    assert min(caches) > 0


@pytest.mark.parametrize("chunked", [True, 4])
def test_the_head_runs_only_on_targets(uncompiled, chunked):
    table, head = mx.random.normal((50, 16)), mx.random.normal((16, 50))
    tokens = mx.random.randint(0, 50, (3, 41))
    counted = _loss.between(mx.array([[38, 41], [5, 7], [0, 0]]), 41)

    def of(objective, **options):
        return mx.value_and_grad(
            lambda w: objective(lambda x: w[0][x] @ w[1], tokens, counted, **options)[0]
        )([table, head])

    mean, gradients = of(_loss.next_token, chunked=chunked, most=8)
    sizes = [a.size for out in (mean, *gradients) for a, *_ in _ext._graph_of(out)]
    assert max(sizes) < 3 * 40 * 50 / 2
    expected = of(_loss.in_mlx_ops)
    for got, want in zip([mean, *gradients], [expected[0], *expected[1]], strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def test_dropout_does_not_depend_on_how_rows_are_batched(run, backend):
    Path("dropout.yaml").write_text("lora_parameters: {rank: 8, scale: 20, dropout: 0.3}")
    write_rows("ragged", train=RAGGED)
    flags = f"{SGD} --data ragged --batch-size 6 --iters 2"
    run(f"{flags} --iters 0 --adapter-path start")
    run(f"{flags} --adapter-path none")
    run(f"{flags} -c dropout.yaml --adapter-path padded --skip attention")
    run(f"{flags} -c dropout.yaml")
    assert_same_changes(weights(), weights("padded"), weights("start"), 1e-3)
    with pytest.raises(AssertionError):
        assert_same_changes(weights(), weights("none"), weights("start"), 0.1)


def test_each_token_and_layer_drops_its_share_by_itself(uncompiled):
    layers, keys = (
        [nn.Dropout(0.25), nn.Dropout(0.25)],
        mx.array([[7, 0], [7, 1], [9000, 0]], mx.uint32),
    )
    with dropping_by_token(layers, keys):
        kept = np.concatenate([layer(mx.ones((3, 20_000))) for layer in layers])
    np.testing.assert_allclose(kept.mean(1), 1, atol=0.02)
    np.testing.assert_allclose(np.corrcoef(kept), np.eye(6), atol=0.03)
    assert type(layers[0]) is nn.Dropout
