"""Nothing is lost: saves, signals, resuming, earlier runs and divergence."""

import json
import os
import random
import re
import resource
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest

pytest.importorskip("mlx_lm")

import mlx_lm

from lm.runs import (
    FLAGS,
    LORA_ON_THE_CPU,
    ROWS,
    TRAIN,
    assert_same_bits,
    files,
    metrics,
    row,
    weights,
    write_rows,
)
from mlx_axpby.lm import _loss
from mlx_axpby.lm._folder import Folder
from mlx_axpby.lm._step import Stepper

SAVED = Path(__file__).with_name("saved")
#: With everything that has a state.
STATEFUL = "--train --iters 9 --steps-per-report 2 --steps-per-eval 4 -c stateful.yaml"


@pytest.fixture(autouse=True)
def _stateful(run):
    Path("stateful.yaml").write_text(
        "lora_parameters: {rank: 4, scale: 3.3, dropout: 0.3}\n"
        "lr_schedule: {name: cosine_decay, warmup: 2, arguments: [1e-3, 9]}\n"
    )


@pytest.fixture
def at_step(monkeypatch):
    """Calls a function once, as a step begins."""

    def arrange(step, action):
        train, waiting = Stepper.train, [action]

        def hooked(self, data, rows, seed, updates):
            if seed[1] == step and waiting:
                waiting.pop()()
            return train(self, data, rows, seed, updates)

        monkeypatch.setattr(Stepper, "train", hooked)

    return arrange


def assert_same_run(folder="ours", other="whole"):
    assert_same_bits(folder, other)
    for key in ("loss", "val_loss", "learning_rate", "tokens", "counted", "positions"):
        assert metrics(key, folder) == metrics(key, other)
    lines = [len(Path(each, "metrics.jsonl").read_text().splitlines()) for each in (folder, other)]
    assert lines[0] == lines[1]


@pytest.mark.parametrize(
    ("number", "step", "flags", "model"),
    [
        (signal.SIGINT, 3, "", "float32"),
        (signal.SIGTERM, 4, "--fine-tune-type full --optimizer adamw", "bfloat16"),
        (signal.SIGHUP, 5, "--grad-accumulation-steps 2 --optimizer muon", "4bit"),
        (signal.SIGINT, 7, "--grad-accumulation-steps 3 --optimizer adafactor", "float32"),
        (signal.SIGINT, 6, "--skip optimizer --grad-checkpoint", "float16"),
    ],
)
def test_a_signal_saves_and_the_printed_command_resumes(run, at_step, number, step, flags, model):
    run(f"{STATEFUL} {flags} --adapter-path whole", model)
    before = signal.getsignal(number)
    at_step(step, lambda: os.kill(os.getpid(), number))
    output = run(f"""{STATEFUL} {flags} --adapter-path "it's mine" """, model, 128 + number)
    assert signal.getsignal(number) == before
    python, *program, arguments = re.split(r" -m (mlx_axpby) (lora) ", output.splitlines()[-1])
    assert (shlex.split(python), program) == ([sys.executable], ["mlx_axpby", "lora"])
    assert "Resuming after step" in run(arguments)
    assert_same_run("it's mine")


def test_a_second_ctrl_c_stops_at_once(run, at_step):
    at_step(3, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    run(f"{TRAIN} --save-every 2", status=130)
    np.testing.assert_equal(weights(), weights(name="0000002_adapters.safetensors"))


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("--iters 4", "--iters 9"),
        ("--iters 5 --grad-accumulation-steps 3", "--iters 9 --grad-accumulation-steps 3"),
        ("--iters 2 --grad-accumulation-steps 3", "--iters 2 --grad-accumulation-steps 3"),
        ("--epochs 1 --batch-size 3", "--epochs 2 --batch-size 3"),
    ],
)
def test_a_finished_run_grows_into_a_longer_one(run, first, then):
    flags = STATEFUL.replace("--iters 9", "")
    run(f"{flags} {then} --adapter-path whole")
    run(f"{flags} {first}")
    for _ in range(2):
        run(f"{flags} {then} --resume")
        assert_same_run()


def test_a_kill_between_any_two_writes_loses_nothing(run, monkeypatch):
    """The folder is copied before each call that changes it: that is what `kill -9` leaves."""
    run(f"{TRAIN} --iters 2 --save-every 1 --seed 1")
    earlier, flags = files(), f"{STATEFUL} --iters 4 --save-every 2"
    run(f"{flags} --adapter-path whole")
    copies = []
    with monkeypatch.context() as hooks:
        for name in ("fsync", "replace", "rename", "rmdir"):
            call = getattr(os, name)

            def copying(*args, call=call, **keywords):
                copies.append(shutil.copytree("ours", f"killed{len(copies)}"))
                return call(*args, **keywords)

            hooks.setattr(os, name, copying)
        run(flags)
    assert len(copies) > 30
    for copy in copies:
        for adapters in Path(copy).glob("**/adapters.safetensors"):
            if not adapters.parent.name.startswith("."):
                mlx_lm.load("float32", adapter_path=str(adapters.parent))  # the rank is its own
        is_ours = any(Path(copy).glob(".committed")) or not files(copy).items() & earlier.items()
        run(f"{flags} --adapter-path {copy} {'--resume' * is_ours}")
        assert_same_run(copy)
        kept = {path.read_bytes() for path in Path(copy).glob("earlier-*/*")}
        assert kept >= set(earlier.values())


def test_real_kills_at_random_moments(run):
    flags = f"{STATEFUL} --iters 40 --save-every 1 --grad-accumulation-steps 2 --resume"
    run(f"{flags} --adapter-path whole")
    arguments = f"--model float32 --adapter-path ours {FLAGS} {flags}".split()
    rng, environment = random.Random(0), os.environ | {"MLX_DISABLE_COMPILE": "1"}
    for _ in range(2):
        command = [sys.executable, *LORA_ON_THE_CPU, *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
            assert any(b"save" in line and b"adapters" in line for line in process.stdout)
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(rng.uniform(0, 0.05))
            process.kill()
    assert "Resuming after step" in run(flags)
    assert_same_run()


def test_a_full_disk_leaves_the_last_save(run, at_step):
    run(f"{STATEFUL} --adapter-path whole")
    limits, before = resource.getrlimit(resource.RLIMIT_FSIZE), {}

    def fill():
        before.update(files())
        resource.setrlimit(
            resource.RLIMIT_FSIZE, (len(before["adapters.safetensors"]) + 9, limits[1])
        )

    at_step(4, fill)
    try:
        error = run(f"{STATEFUL} --save-every 3", status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Cannot save to ours, whose earlier saves are unharmed: File too large" in error
    assert files() | {"metrics.jsonl": b""} == before | {"metrics.jsonl": b""}
    run(f"{STATEFUL} --resume")
    assert_same_run()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--batch-size 4 --seed 2", "batch_size was 2 and is now 4; seed was 0 and is now 2"),
        ("--mask-prompt", "train_on was 'all' and is now 'last'"),
        ("-c stateful.yaml", "lora_parameters was .*lr_schedule was None"),
        ("--data other", "the training data, or the tokenizer, is not the same"),
        ("--model bfloat16", "the model is not the same"),
    ],
)
def test_another_run_is_not_resumed(run, flags, message):
    write_rows("other", train=ROWS[::-1])
    run(TRAIN)
    before = files()
    assert re.search(message, run(f"{TRAIN} --iters 8 --resume {flags}", status=1))
    assert files() == before


def test_a_run_that_has_moved_is_resumed(run):
    run(f"{STATEFUL} --adapter-path whole")
    run(f"{STATEFUL} --iters 4 --adapter-path elsewhere")
    for old, new in [("elsewhere", "ours"), ("float32", "model"), ("data", "rows")]:
        os.rename(old, new)
    run(f"{STATEFUL} --data rows --resume", "model")
    assert_same_run()


def test_a_checkpoint_that_cannot_be_used_is_named(run):
    run(TRAIN)
    path = Path("ours/checkpoint.safetensors")
    whole = path.read_bytes()
    for damaged in [whole[:100], whole[:-100]]:
        path.write_bytes(damaged)
        assert f"{path} is damaged" in run(f"{TRAIN} --resume", status=1)
    path.write_bytes(whole.replace(b'"version":"1"', b'"version":"7"'))
    assert "has format 7" in run(f"{TRAIN} --resume", status=1)
    path.unlink()
    assert "give --resume-adapter-file ours/adapters" in run(f"{TRAIN} --resume", status=1)


def test_format_1_goes_on_as_it_did(run):
    """saved/ has a run that stopped at step 3, and the adapters that it must have at step 6."""
    shutil.copytree(SAVED / "run", "ours")
    flags = f"--train --data {SAVED}/train.jsonl -c {SAVED}/settings.yaml --iters 6 --resume"
    assert "Resuming after step 3" in run(flags, SAVED / "model")
    for name, expected in weights(SAVED, "step6.safetensors").items():
        np.testing.assert_allclose(weights()[name], expected, rtol=0, atol=2e-6)


def test_a_new_run_moves_the_last_one_aside_at_its_first_save(run, at_step):
    run(f"{TRAIN} --iters 2 --save-every 1")
    Path("ours/notes.txt").write_text("mine")
    first = files()
    at_step(1, lambda: np.testing.assert_equal(files(), first))
    output = run(
        f"{TRAIN} --iters 2 --save-every 1 --resume-adapter-file ours/adapters.safetensors"
    )
    assert "The files of an earlier run are now in ours/earlier-1." in output
    assert files("ours/earlier-1") | {"notes.txt": b"mine"} == first
    assert files().keys() == first.keys()
    assert metrics("val_loss")[0] == metrics("val_loss", "ours/earlier-1")[2]


def test_a_run_that_fails_early_leaves_the_last_one_as_it_was(run, at_step):
    run(TRAIN)
    first = files()
    at_step(1, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run(f"{TRAIN} -c stateful.yaml")
    assert (files(), sorted(os.listdir("ours"))) == (first, sorted(first))


def test_two_runs_cannot_share_a_folder(run):
    with Folder(Path("ours")).claimed():
        assert "Another run is writing to ours" in run(TRAIN, status=1)


@pytest.mark.parametrize(
    ("made_with", "message"),
    [
        ("--fine-tune-type full", r"11 of the 11 arrays in .* are not trained by this run"),
        ("--num-layers 2", r"14 of the 28 arrays .* such as model.layers.0.mlp"),
        ("-c stateful.yaml", r"lora_a has the shape \(\d+, 4\) in .*, but \(\d+, 8\) in this run"),
    ],
)
def test_adapters_that_do_not_fit_are_named(run, made_with, message):
    run(f"{TRAIN} --iters 1 --adapter-path other {made_with}")
    error = run(f"{TRAIN} --resume-adapter-file other/adapters.safetensors", status=1)
    assert re.search(message, error)
    assert not Path("ours").exists()


def test_adapters_may_grow_by_layers(run):
    run(f"{TRAIN} --adapter-path few")
    output = run(f"{TRAIN} --num-layers 2 --resume-adapter-file few/adapters.safetensors")
    assert "14 trained arrays are not in that file" in output
    assert metrics("val_loss")[0] == pytest.approx(metrics("val_loss", "few")[4], rel=1e-5)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--iters 30 --save-every 20", "step 1[1-9]: 10 updates in a row"),
        ("--iters 30 --save-every 20 --no-skip-nonfinite", "step [2-9]: its gradients are not"),
        ("--iters 4 --save-every 1", "no longer finite"),
        ("--iters 1 --fine-tune-type full", "not finite|no longer finite"),
    ],
)
def test_a_float16_run_that_diverges_stops_with_its_last_good_save(run, flags, cause):
    Path("blast.yaml").write_text("lr_schedule: {name: exponential_decay, arguments: [1e-4, 1e10]}")
    rate = "--learning-rate 1e6" if "full" in flags else "-c blast.yaml"
    assert re.search(cause, run(f"{TRAIN} {flags} {rate}", "float16", status=1))
    saves = list(Path("ours").glob("*.safetensors"))
    assert bool(saves) == ("--save-every 1" in flags)
    for path in saves:
        assert all(np.isfinite(a).all() for a in weights(".", path).values())
    if saves:
        model, _ = mlx_lm.load("float16", adapter_path="ours")
        assert mx.isfinite(model(mx.array([[1, 3, 4]]))).all()


@pytest.mark.parametrize("skip", ["", "--skip optimizer"])
def test_a_bad_row_is_skipped_and_the_run_goes_on(run, monkeypatch, skip):
    exact = _loss.next_token

    def poisoned(model, tokens, counted, **options):
        mean, count = exact(model, tokens, counted, **options)
        return mean * mx.where(count == 40, mx.nan, 1), count

    monkeypatch.setattr(_loss, "next_token", poisoned)
    write_rows("bad", train=[row(1, 39), *ROWS[:2]])
    flags = f"{TRAIN} --data bad --mask-prompt --batch-size 1 --save-every 1 {skip}"
    output = run(f"{flags} --iters 6")
    assert output.count("skipped: the gradients are not finite") == 2
    assert "skipped 2 steps" in output
    lines = Path("ours/metrics.jsonl").read_text().splitlines()
    assert [json.loads(line, parse_constant=pytest.fail)["loss"] for line in lines].count(None) == 2
    write_rows("bad", train=[row(1, 39)])
    assert "no update had finite gradients" in run(flags.replace("--save-every 1", ""), status=1)
