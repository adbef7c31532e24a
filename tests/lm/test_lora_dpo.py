"""`--objective dpo`, against two plain models that take one unpadded row at a time."""

import gc
import math
from pathlib import Path

import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim
import pytest

pytest.importorskip("mlx_lm")

import mlx_lm

import mlx_axpby as ax
from lm.runs import (
    FLAGS,
    Reference,
    assert_same_bits,
    assert_same_changes,
    metrics,
    row,
    weights,
    write_rows,
)
from mlx_axpby.lm._batching import independence
from mlx_axpby.lm._batching.shapes import DEVICES, Way
from mlx_axpby.lm._data import formats
from mlx_axpby.lm._data.sources import Source
from processes import launch_two


def pair(prompt, chosen, rejected, start=0):
    good, bad = row(prompt, chosen, start), row(0, rejected, start + 1)
    return {"prompt": good["prompt"], "chosen": good["completion"], "rejected": bad["completion"]}


PAIRS = [pair(1 + i % 3, 1 + 5 * i % 17, 1 + 7 * i % 11, i) for i in range(6)]
PAIRS[0]["rejected"] = PAIRS[0]["chosen"] + " w5"  # they begin alike
BETA, RATE = 0.5, 0.002
DPO = f"--train --objective dpo --beta {BETA} --data pairs --steps-per-report 1"
SGD = f"{DPO} --optimizer sgd --learning-rate {RATE}"


@pytest.fixture(autouse=True)
def _pairs(run):
    write_rows("pairs", train=PAIRS, valid=PAIRS[:3], test=PAIRS[3:])


class TwoModels(Reference):
    def __init__(self, kind="lora"):
        self.frozen = Reference("full", mask_prompt=True)
        super().__init__(kind, mask_prompt=True)

    def margins(self, pairs):
        def gain(pair, side):
            answer = {"prompt": pair["prompt"], "completion": pair[side]}
            return (self.frozen.token_losses(answer) - self.token_losses(answer)).sum()

        return BETA * mx.stack([gain(each, "chosen") - gain(each, "rejected") for each in pairs])

    def loss(self, pairs):
        return -nn.log_sigmoid(self.margins(pairs)).mean()


def assert_is_the_plain_run(kind="lora"):
    plain = TwoModels(kind)
    expected = plain.train(optim.SGD(RATE), PAIRS, PAIRS, PAIRS)
    plain.assert_reached_by()
    margins = plain.margins(PAIRS[:3])
    assert abs(margins).min() > 1e-3
    last = [list(metrics(f"val_{name}").values())[-1] for name in ("loss", "margin", "accuracy")]
    means = [plain.loss(PAIRS[:3]), margins.mean(), (margins > 0).mean()]
    assert last == pytest.approx([mean.item() for mean in means], abs=1e-4)
    return plain, expected


@pytest.mark.parametrize("kind", ["lora", "dora", "full"])
def test_the_update_is_that_of_two_plain_models(run, backend, kind):
    output = run(f"{SGD} --fine-tune-type {kind} --batch-size 6 --iters 3 --test")
    plain, expected = assert_is_the_plain_run(kind)
    assert list(metrics("loss").values()) == pytest.approx(expected, abs=1e-4)
    assert "Rows are joined" in output
    assert ("reference's log-probabilities" in output) == (kind == "full")
    line = f"Test loss {plain.loss(PAIRS[3:]):.3f}, margin {plain.margins(PAIRS[3:]).mean():.3f}"
    assert line in output
    assert line in run(f"--test --objective dpo --beta {BETA} --data pairs")


@pytest.mark.parametrize("way", Way)
def test_the_sides_of_a_pair_may_be_in_different_micro_batches(run, monkeypatch, way):
    monkeypatch.setitem(DEVICES, "cpu", DEVICES["cpu"]._replace(enough=48))
    monkeypatch.setattr(independence, "objection", lambda _, tried, *__: tried is not way and "no")
    assert way.value in run(f"{SGD} --batch-size 6 --iters 3")
    assert_is_the_plain_run()


@pytest.mark.parametrize(
    "flags",
    [
        "--batch-size 1 --epochs 3 --grad-accumulation-steps 6 --grad-checkpoint",
        "--batch-size 12 --iters 3 --skip loss",
    ],
)
def test_every_split_of_the_pairs_gives_one_update(run, flags):
    mx.enable_compile()
    run(f"{SGD} {flags}")
    assert_is_the_plain_run()


@pytest.mark.slow
def test_two_ranks(run):
    flags = f"{FLAGS} {SGD} --fine-tune-type full --batch-size 6 --iters 3"
    launch_two(
        "-m", "mlx_axpby", "lora", "--model", "float32", "--adapter-path", "ours", *flags.split()
    )
    assert_is_the_plain_run("full")


@pytest.mark.parametrize("model", ["bfloat16", "4bit"])
def test_the_first_loss_is_ln_2(run, model):
    mx.enable_compile()
    for kind in ["lora"] + ["full"] * (model == "bfloat16"):
        output = run(f"{DPO} --iters 1 --fine-tune-type {kind}", model)
        assert [metrics("loss")[1], metrics("val_loss")[0]] == pytest.approx([math.log(2)] * 2)
        assert "margin 0.000, accuracy 0.0%" in output


@pytest.mark.parametrize("kind", ["lora", "full"])
def test_a_resumed_run_keeps_its_reference(run, kind):
    flags = f"{DPO} --fine-tune-type {kind} --batch-size 4"
    run(f"{flags} --iters 4 --adapter-path whole")
    run(f"{flags} --iters 1")
    assert "beta was 0.5" in run(f"{flags} --iters 4 --resume --beta 0.2", status=1)
    run(f"{flags} --iters 4 --resume")
    assert_same_bits("ours", "whole")
    assert metrics("margin") == metrics("margin", "whole")


def test_dropout_does_not_depend_on_the_split(run, monkeypatch):
    Path("dropout.yaml").write_text("lora_parameters: {rank: 8, scale: 20.0, dropout: 0.3}")
    run(f"{SGD} -c dropout.yaml --batch-size 6 --iters 3 --adapter-path whole")
    monkeypatch.setitem(DEVICES, "cpu", DEVICES["cpu"]._replace(enough=48))
    run(f"{SGD} -c dropout.yaml --batch-size 6 --iters 3")
    assert_same_changes(weights(), weights("whole"), Reference().start, 1e-3)


def test_it_needs_the_memory_of_sft_on_the_same_tokens(run):
    long = [pair(3, 150 + i, 140 + i, i) for i in range(2)]
    sides = [{"prompt": p["prompt"], "completion": p[k]} for p in long for k in formats.SIDES]
    write_rows("long", train=long)
    write_rows("sides", train=sides)
    peaks = []
    for flags in [f"{DPO} --data long", "--train --data sides --mask-prompt --batch-size 4"]:
        gc.collect()
        mx.synchronize()
        before = mx.get_active_memory()
        run(f"{flags} --iters 2 --num-layers 2")
        peaks.append(metrics("peak_memory")[2] - before)
    assert peaks[0] <= 1.1 * peaks[1]


def test_from_python_and_a_dry_run(run):
    result = ax.lm.train(
        model=mlx_lm.load("float32"), data=PAIRS, objective="dpo", iters=1, num_layers=1
    )
    assert result.metrics[0]["loss"] == pytest.approx(math.log(2))
    output = run(f"{DPO} --dry-run --fine-tune-type full")
    assert "w10[[<end>]]\n" in output
    assert "w10[[w5 <end>]]\n" in output


USER, GOOD, BAD = (
    {"role": role, "content": text}
    for role, text in [("user", "Hi"), ("assistant", "Hello"), ("assistant", "Go")]
)
SYSTEM = {"role": "system", "content": "Be kind"}


@pytest.mark.parametrize(
    "given",
    [
        {"system": "Be kind", "prompt": "Hi", "chosen": "Hello", "rejected": "Go"},
        {"system": "Be kind", "question": "Hi", "chosen": [GOOD], "rejected": BAD},
        {
            "system": "Be kind",
            "instruction": "Hi",
            "input": "",
            "chosen": "Hello",
            "rejected": "Go",
        },
        {"prompt": [SYSTEM, USER], "chosen": [GOOD], "rejected": "Go"},
        {"chosen": [SYSTEM, USER, GOOD], "rejected": [SYSTEM, USER, BAD]},
        {
            "prompt": "Hi",
            "chosen": [SYSTEM, USER, GOOD],
            "rejected": [SYSTEM, USER, BAD],
            "messages": [],
        },
        {
            "system": "Be kind",
            "conversations": [{"from": "human", "value": "Hi"}],
            "chosen": {"from": "gpt", "value": "Hello"},
            "rejected": {"from": "gpt", "value": "Go"},
        },
    ],
)
def test_each_form_of_a_pair(given):
    chats = [chat for _, chat in formats.read(Source("", [("", given)], {}), True, True)]
    found = [[{key: message[key] for key in USER} for message in chat.messages] for chat in chats]
    assert found == [[SYSTEM, USER, GOOD], [SYSTEM, USER, BAD]]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"prompt": "w3", "chosen": "w4"}, "the row has no 'rejected'"),
        (PAIRS[0] | {"chosen": None}, "'chosen' must be a string, but it is null"),
        (PAIRS[0] | {"rejected": []}, "'rejected' must be a list of messages, but it is empty"),
        (PAIRS[0] | {"rejected": [USER]}, "'rejected' must end with an answer"),
        ({"chosen": "w4", "rejected": "w5"}, "'prompt' must be a string, but it is missing"),
    ],
)
def test_a_pair_that_lacks_a_part_is_named(run, wrong, message):
    write_rows("pairs", train=[PAIRS[0], wrong])
    assert f"train.jsonl, line 2: {message}" in run(DPO, status=1)


def test_pairs_whose_sides_are_the_same_are_named(run):
    late = pair(1, 20, 1) | {"rejected": row(1, 21)["completion"]}
    write_rows("same", train=[PAIRS[1], PAIRS[2] | {"rejected": PAIRS[2]["chosen"]}, late])
    output = run(f"{DPO} --data same --iters 1 --max-seq-length 16")
    assert "1 pairs" in output
    assert all(f"line {n}: the answers are the same in the first 16" in output for n in (2, 3))
    assert "all 3 pairs, from same/train.jsonl, line 1" in run(
        f"{DPO} --data same --max-seq-length 3", status=1
    )


def test_other_mistakes(run):
    assert "give --objective dpo" in run("--train --data pairs", status=1)
    assert "the row has no 'chosen'" in run("--train --objective dpo", status=1)
    assert "beta must be a number above 0" in run(f"{DPO} --beta 0", status=1)
