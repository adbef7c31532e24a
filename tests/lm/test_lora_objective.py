"""An update is the gradient of the mean loss over its counted tokens, however they are split."""

import math
import re
from pathlib import Path

import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim
import numpy as np
import pytest

pytest.importorskip("mlx_lm")

import mlx_lm

import mlx_axpby as ax
from families.loss.heads import primitives
from lm.runs import (
    FLAGS,
    ROWS,
    TRAIN,
    Reference,
    assert_same_bits,
    assert_same_changes,
    losses,
    metrics,
    row,
    weights,
    write_rows,
)
from mlx_axpby.lm import _loss
from mlx_axpby.lm._recompute import recomputing
from mlx_axpby.lm._step import Stepper
from processes import launch_two

SGD = "--train --optimizer sgd --learning-rate 0.01 --steps-per-report 1"
UNEVEN = [row(1, 7), row(1, 190)]


@pytest.mark.parametrize(
    ("kind", "name", "optimizer"),
    [
        ("lora", "adam", optim.Adam),
        ("dora", "adamw", optim.AdamW),
        ("full", "sgd", optim.SGD),
        ("lora", "muon", optim.Muon),
        ("lora", "adafactor", optim.Adafactor),
    ],
)
@pytest.mark.parametrize("mask_prompt", [False, True])
def test_padding_is_no_target(run, kind, name, optimizer, mask_prompt):
    flags = f"--fine-tune-type {kind} --optimizer {name} {'--mask-prompt' * mask_prompt}"
    output = run(f"{TRAIN} --iters 3 --batch-size 8 --test {flags}")
    reference = Reference(kind, mask_prompt)
    expected = [reference.loss(ROWS[:3]).item(), *reference.train(optimizer(2e-4), *[ROWS] * 3)]
    expected += [reference.loss(rows).item() for rows in (ROWS[:3], ROWS[3:6])]
    np.testing.assert_allclose(losses(output), expected, rtol=0, atol=6e-4)  # the last digit
    reference.assert_reached_by(allowed=2e-3)
    assert ("optimizer: swapped" in output) == (name not in ("muon", "adafactor"))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "flags",
    [
        "--batch-size 8 --iters 2",
        "--batch-size 4 --iters 4 --grad-accumulation-steps 2",
        "--batch-size 8 --iters 2 --grad-checkpoint",
        "--batch-size 1 --epochs 2 --grad-accumulation-steps 8 --skip loss optimizer",
    ],
)
def test_every_split_of_the_rows_gives_one_update(run, backend, flags, compiled):
    if compiled:
        mx.enable_compile()
    run(f"{SGD} {flags}")
    reference = Reference()
    reference.train(optim.SGD(0.01), ROWS, ROWS)
    reference.assert_reached_by()


def test_accumulated_rows_weigh_by_their_targets(run):
    write_rows("uneven", train=UNEVEN)
    flags = "--data uneven --mask-prompt --batch-size 1 --iters 2 --grad-accumulation-steps 2"
    run(f"{SGD} {flags} --steps-per-report 2")
    reference = Reference(mask_prompt=True)
    assert metrics("loss")[2] == pytest.approx(
        reference.train(optim.SGD(0.01), UNEVEN)[0], rel=1e-5
    )
    assert metrics("counted") == {2: 8 + 191}
    reference.assert_reached_by()


def test_two_ranks_under_mlx_launch(run):
    """Their rows are uneven, and one of them has none of the last batch or of the validation."""
    rows = [*UNEVEN, *ROWS[:7]]
    write_rows("uneven", train=rows, valid=rows[:1])
    flags = (
        f"{SGD} --data uneven --mask-prompt --batch-size 8 --epochs 1 --grad-accumulation-steps 2"
    )
    output = launch_two("-m", "mlx_axpby", "lora", *f"--model float32 {FLAGS} {flags}".split())
    assert output.count("lora: swapped") == 1
    reference = Reference(mask_prompt=True)
    reference.train(optim.SGD(0.01), rows)
    reference.assert_reached_by("adapters")
    expected = reference.loss(rows[:1]).item()
    assert metrics("val_loss", "adapters")[2] == pytest.approx(expected, rel=1e-4)


def test_the_last_batches_make_an_update_however_few(run):
    run(f"{SGD} --batch-size 8 --iters 7 --grad-accumulation-steps 8")
    reference = Reference()
    reference.train(optim.SGD(0.01), ROWS)
    reference.assert_reached_by()


def test_many_bfloat16_gradients_are_added_in_float32(run):
    """The same row 128 times has the gradient of that row. A sum in bfloat16 would stall."""
    write_rows("one", train=ROWS[:1])
    flags = f"{SGD} --data one --fine-tune-type full --learning-rate 100 --batch-size 1"
    run(f"{flags} --iters 0 --adapter-path start", "bfloat16")
    run(f"{flags} --iters 1 --adapter-path once", "bfloat16")
    run(f"{flags} --iters 128 --grad-accumulation-steps 128 --steps-per-report 128", "bfloat16")
    assert_same_changes(weights(), weights("once"), weights("start"), 1e-3)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_recomputed_layer_has_the_same_dropout(run, backend, compiled):
    if compiled:
        mx.enable_compile()
    Path("dropout.yaml").write_text("lora_parameters: {rank: 8, scale: 20, dropout: 0.3}")
    flags = f"{SGD} --num-layers 2 --iters 3 -c dropout.yaml"
    run(f"{flags} --iters 0 --adapter-path start")
    run(f"{flags} --adapter-path kept")
    run(f"{flags} --grad-checkpoint")
    assert_same_changes(weights(), weights("kept"), weights("start"), 1e-4)


def test_recomputing_recomputes_and_changes_no_class(uncompiled):
    model, x = nn.Sequential(nn.Sequential(nn.Tanh(), nn.Sigmoid()), nn.Sigmoid()), mx.ones(3)
    slope = mx.grad(lambda x: model(x).sum())
    kept = primitives(slope(x))["Tanh"]
    with recomputing(model.layers):
        assert primitives(slope(x))["Tanh"] > kept
    assert [type(layer) for layer in model.layers] == [nn.Sequential, nn.Sigmoid]


def test_answers_beyond_the_limit_are_dropped_and_counted(run):
    rows = [row(2, 2), row(30, 2), row(2, 30)]
    write_rows("long", train=rows)
    flags = f"{SGD} --data long --mask-prompt --epochs 1"
    assert "2 rows, 20 tokens, 10 counted; 1 truncated to 12 tokens, 1 dropped" in run(
        f"{flags} --max-seq-length 12"
    )
    reference = Reference(mask_prompt=True, longest=12)
    assert metrics("loss")[1] == pytest.approx(
        reference.train(optim.SGD(0.01), rows[::2])[0], rel=1e-5
    )
    reference.assert_reached_by()
    error = run(f"{flags} --max-seq-length 5", status=1)
    assert re.search(r"None of the 3 rows of long/train.jsonl .* --max-seq-length 5", error)


def test_every_row_of_a_small_split_counts(run):
    write_rows("small", train=ROWS[:1], valid=ROWS[1:2], test=ROWS[3:6])
    output = run(f"{TRAIN} --data small --iters 0 --test")
    expected = [Reference().loss(rows).item() for rows in (ROWS[1:2], ROWS[3:6])]
    np.testing.assert_allclose(losses(output), expected, rtol=0, atol=6e-4)
    assert losses(run("--data small --test --adapter-path ''")) == losses(output)[1]


def test_watching_does_not_change_the_training(run):
    Path("dropout.yaml").write_text("lora_parameters: {rank: 8, scale: 20, dropout: 0.3}")
    run(f"{TRAIN} --iters 9 -c dropout.yaml")
    watching = "--steps-per-eval 2 --val-batches 1 --save-every 3 --steps-per-report 4"
    run(f"{TRAIN} --iters 9 -c dropout.yaml {watching} --adapter-path watched")
    assert_same_bits("ours", "watched")


def test_each_epoch_has_every_row_once_in_a_new_order(run, monkeypatch):
    def rows_seen(**settings):
        seen, train = [], Stepper.train
        with monkeypatch.context() as hooks:
            hooks.setattr(Stepper, "train", lambda *a: seen.extend(a[2]) or train(*a))
            rows = [row(1, 1, i) for i in range(7)]
            ax.lm.train(model="float32", data=rows, num_layers=1, **settings)
        return seen

    seen = rows_seen(epochs=2, batch_size=3)
    assert sorted(seen[:7]) == sorted(seen[7:]) == list(range(7))
    assert seen[:7] != seen[7:]
    assert rows_seen(iters=2, batch_size=5) == seen[:10] != rows_seen(iters=2, batch_size=5, seed=1)


def test_an_objective_of_ones_own(run):
    def squared_logits(model, tokens, counted):
        each = model(tokens).square().mean(-1)
        return (each * counted).sum() / counted.sum(), counted.sum()

    settings = {"optimizer": "sgd", "learning_rate": 0.01, "num_layers": 1, "epochs": 1}
    results = [
        ax.lm.train(
            model=mlx_lm.load("float32"),
            data={"train": ROWS, "test": ROWS},
            test=True,
            objective=squared_logits,
            adapter_path=Path(f"by{size}"),
            batch_size=size,
            grad_accumulation_steps=8 // size,
            **settings,
        )
        for size in (8, 2)
    ]
    assert_same_changes(weights("by2"), weights("by8"), Reference().start, 1e-3)
    assert results[0].test_loss == pytest.approx(results[1].test_loss, rel=1e-4)
    assert 0 < results[0].test_loss < results[0].metrics[0]["loss"] < math.inf
    with pytest.raises(ax.lm.TrainingError, match="has adapters already"):
        ax.lm.train(model=(results[0].model, results[0].tokenizer), data=ROWS)
    with pytest.raises(TypeError, match=r"no setting 'iter' \(did you mean 'iters'\?\)"):
        ax.lm.train(iter=3)


def test_the_run_is_the_same_in_chunks(run, set_limits, monkeypatch):
    set_limits(chunk_bytes=1, min_chunk_rows=20)
    chunks, exact = [], _loss.cross_entropy

    def counting(*args, **keywords):
        chunks.append(primitives(mean := exact(*args, **keywords))["After"])
        return mean

    monkeypatch.setattr(_loss, "cross_entropy", counting)
    run(f"{SGD} --batch-size 8 --iters 2 --val-batches 0")
    assert max(chunks[-3:]) >= 4
    reference = Reference()
    reference.train(optim.SGD(0.01), ROWS, ROWS)
    reference.assert_reached_by()
