"""The `lora` command: its flags, its output, its dealings with mlx-lm, and kernels that fail."""

import json
import math
import os
import pty
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import entry_points
from pathlib import Path
from types import SimpleNamespace

import mlx.core as mx
import mlx.optimizers as optim
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import to_numpy
from mlx_axpby._commands import lora as command
from mlx_axpby.lm import _loss
from processes import python

pytest.importorskip("mlx_lm")

import mlx_lm
from mlx_lm import fuse, lora

from lm.runs import (
    FLAGS,
    ROWS,
    TRAIN,
    WORDS,
    Reference,
    assert_same_bits,
    assert_same_changes,
    losses,
    metrics,
    weights,
    write_rows,
)
from mlx_axpby.lm._data.dataset import Dataset
from mlx_axpby.lm._data.tokenizing import Row
from mlx_axpby.lm._display import Display, plot
from mlx_axpby.lm._settings import CHANGES
from tools.families import FAMILIES
from tools.metal import emulator

SKIP_ALL = f"--skip {' '.join(CHANGES)}"


@pytest.fixture
def stock(run, monkeypatch, capsys):
    """Runs mlx-lm's command."""

    def stock(flags, model="float32"):
        argv = f"mlx_lm.lora --model {model} --adapter-path stock {FLAGS} {flags}"
        monkeypatch.setattr(sys, "argv", argv.split())
        lora.main()
        return re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)

    return stock


def test_the_files_and_the_lines_are_mlx_lms(run, stock):
    Path("options.yaml").write_text(
        "seed: 3\nskip: loss\nlora_parameters: {rank: 4, scale: 3.3, dropout: 0.3}"
    )
    flags = f"{TRAIN} --test --mask-prompt --save-every 2 -c options.yaml"
    ours, theirs = run(flags), stock(flags)
    assert "loss: left" in ours
    assert set(os.listdir("ours")) == {
        *os.listdir("stock"),
        "checkpoint.safetensors",
        "metrics.jsonl",
    }
    own, their = (json.loads(Path(p, "adapter_config.json").read_text()) for p in ("ours", "stock"))
    assert own | {"adapter_path": "stock", "skip": "loss"} == their

    def forms(output):
        lines = (re.sub(r"\s*\d[\d,]*|[▲▼]", "#", line) for line in output.splitlines())
        return {line for line in lines if re.match(r"#|  iter|  save|Test loss|Trainable", line)}

    assert forms(ours) == forms(theirs)
    run(f"{flags} --iters 0"), stock(f"{flags} --iters 0")
    assert_same_bits("ours", "stock")


@pytest.mark.parametrize("kind", ["lora", "dora", "full"])
def test_adapters_pass_between_the_two(run, stock, monkeypatch, kind):
    flags = f"{TRAIN} --fine-tune-type {kind} --learning-rate 1e-3"
    run(flags), stock(flags)
    reference = Reference()
    for side in ("ours", "stock"):
        reference.model, tokenizer = mlx_lm.load("float32", adapter_path=side)
        tested = run(f"--test --adapter-path {side}")
        assert "norm: swapped" in tested
        assert losses(tested) == pytest.approx([reference.loss(ROWS[3:6]).item()], abs=6e-4)
        start = f"--resume-adapter-file {side}/adapters.safetensors"
        run(f"{flags} --iters 1 --adapter-path next {start}")
        assert metrics("val_loss", "next")[0] == pytest.approx(
            reference.loss(ROWS[:3]).item(), rel=1e-4
        )
    stock(f"{flags} --iters 0 --resume-adapter-file ours/adapters.safetensors")
    assert_same_bits("ours", "stock")

    monkeypatch.setattr(sys, "argv", ["fuse", "--model", "float32", "--adapter-path", "ours"])
    fuse.main()
    reference.model, _ = mlx_lm.load("fused_model")
    assert reference.loss(ROWS[:3]).item() == pytest.approx(metrics("val_loss")[4], rel=1e-4)
    assert set(mlx_lm.generate(reference.model, tokenizer, "w3 w4", max_tokens=3).split()) <= {
        *WORDS
    }


@pytest.mark.parametrize("model", ["bfloat16", "float16", "4bit"])
def test_half_runs_are_the_same_as_in_mlxs_ops_up_to_rounding(run, model):
    flags = f"{TRAIN} --optimizer sgd --learning-rate 2e-3"
    ours, plain = run(flags, model), run(f"{flags} {SKIP_ALL} --adapter-path plain", model)
    assert ("lora: swapped 7 layers: bfloat16 matmuls" in ours) == (model != "float16")
    assert "swapped" not in plain
    np.testing.assert_allclose(losses(ours), losses(plain), rtol=mx.finfo(mx.bfloat16).eps)
    assert losses(ours)[-1] < losses(ours)[0] - 0.1
    assert_same_changes(weights(), weights("plain"), Reference().start, 0.1)


def test_stochastic_rounding_is_said_once_and_moves_the_weights(run):
    flags = f"{TRAIN} --fine-tune-type full --learning-rate 1e-5"
    assert run(flags, "bfloat16").count("stochastically") == 1
    run(f"{flags} --skip optimizer --adapter-path nearest", "bfloat16")
    start = {name: to_numpy(a) for name, a in mx.load("bfloat16/model.safetensors").items()}
    ours, nearest = (
        sum((a != start[name]).sum() for name, a in weights(side).items() if "norm" in name)
        for side in ["ours", "nearest"]
    )
    assert ours > nearest == 0


@pytest.mark.parametrize("skip", ["", "--skip optimizer"])
def test_clipping_a_schedule_and_the_optimizers_options(run, skip):
    Path("options.yaml").write_text(
        "optimizer: SGD\noptimizer_config: {sgd: {momentum: 0.5}}\n"
        "lr_schedule: {name: linear_schedule, arguments: [1, 0, 4]}\n"
    )
    output = run(f"{TRAIN} --batch-size 8 -c options.yaml --clip-grad-norm 1e-2 {skip}")
    assert "it clips the gradients to a norm of 0.01" in output
    assert metrics("learning_rate") == {1: 1, 2: 0.75, 3: 0.5, 4: 0.25}
    sgd, reference = optim.SGD(optim.linear_schedule(1, 0, 4), 0.5), Reference()
    clipped = SimpleNamespace(update=lambda m, g: sgd.update(m, optim.clip_grad_norm(g, 1e-2)[0]))
    reference.train(clipped, *[ROWS] * 4)
    reference.assert_reached_by()


def test_a_flag_overrides_its_counterpart_in_the_yaml_file(run):
    Path("options.yaml").write_text("iters: 9\nmask_prompt: true\nlearning-rate: 1")
    output = run("--train -c options.yaml --epochs 0.5 --train-on all")
    assert "'learning-rate' (did you mean 'learning_rate'?)" in output
    config = json.loads(Path("ours/adapter_config.json").read_text())
    assert (config["iters"], config["mask_prompt"]) == (2, False)
    assert metrics("counted")[2] == metrics("tokens")[2] - 4


@pytest.mark.parametrize(
    ("flags", "yaml", "message"),
    [
        ("", "", "Give at least one of --train and --test"),
        ("--train --iters 1 --epochs 1", "", "Give iters or epochs, not both"),
        ("--train --mask-prompt --train-on all", "", "mask_prompt means train_on last"),
        ("--train --batch-size 0", "", "batch_size must be a whole number of at least 1, got 0"),
        ("--train --learning-rate nan", "", "learning_rate must be a number"),
        ("--train --num-layers 9", "", "num_layers is 9, but the model has 2 layers"),
        (
            "--train --model ./no/such",
            "",
            "Cannot load the model ./no/such .there is no such folder",
        ),
        ("--train --adapter-path data/train.jsonl", "", "Cannot write to data/train.jsonl"),
        ("--train --resume-adapter-file none", "", "Cannot read none: No such file"),
        ("--train --report-to nobody", "", "Cannot report to nobody"),
        (
            "--test --adapter-path nowhere",
            "",
            "adapters in nowhere: there is no adapter_config.json",
        ),
        ("--train -c nowhere.yaml", "", "Cannot read nowhere.yaml: No such file"),
        ("--train", "iters: [", r"(?s)Cannot read options.yaml: .*line 1"),
        ("--train", "- iters", "must have lines of the form"),
        ("--train", "iters: many", "iters must be a whole number of at least 0, got 'many'"),
        ("--train", "skip: lara", "skip must be a list of names among lora, .* loss"),
        ("--train", "lr_schedule: {name: cosine}", "lr_schedule needs the name"),
        (
            "--train",
            "optimizer_config: {adam: {beta: 1}}",
            "optimizer_config.adam is wrong: .*beta",
        ),
        (
            "--train",
            "lora_parameters: {rank: 8, alpha: 16}",
            "scale must be .*alpha.* it is missing",
        ),
        (
            "--train",
            "lora_parameters: {rank: 8, scale: 1, keys: [q_proj]}",
            "keys match no layer that is trained: 'q_proj'",
        ),
        (
            "--train",
            "lora_parameters: {rank: 8, scale: 1, keys: [self_attn.q_proj, self_attn.v_prj]}",
            r"trained: 'self_attn.v_prj' \(did you mean 'self_attn.v_proj'\?\)\.",
        ),
    ],
)
def test_a_wrong_setting_is_named(run, flags, yaml, message):
    Path("options.yaml").write_text(yaml)
    assert re.search(message, run(f"-c options.yaml {flags}", status=1))
    assert not Path("ours").exists()


def test_the_metrics_the_callbacks_and_the_summary(run, capsys):
    reports = []
    callback = SimpleNamespace(
        on_train_loss_report=reports.append, on_val_loss_report=reports.append
    )
    settings = {"num_layers": 1, "epochs": 3, "steps_per_report": 2, "steps_per_eval": 2}
    schedule = {"name": "exponential_decay", "arguments": [1e-4, 10]}  # too fast in the end
    result = ax.lm.train(
        model="float32", data="data", lr_schedule=schedule, callback=callback, **settings
    )
    lines = list(map(json.loads, Path("adapters/metrics.jsonl").read_text().splitlines()))
    assert lines == result.metrics
    assert [line["step"] for line in lines] == [report["iteration"] for report in reports]
    assert lines[0] == {"step": 0, "val_loss": reports[0]["val_loss"]}
    tokens = sum(4 + len(" ".join(row.values()).split()) for row in ROWS)
    assert lines[1] == {
        "step": 2,
        "loss": reports[1]["train_loss"],
        "learning_rate": pytest.approx(1e-3),
        "peak_memory": pytest.approx(1e9 * reports[1]["peak_memory"]),
        "seconds": lines[1]["seconds"],
        "tokens": tokens,
        "counted": tokens - 8,
        "positions": pytest.approx(tokens, abs=16),
    }
    validated = metrics("val_loss", "adapters")
    best = min(validated, key=validated.get)
    assert 0 < best < 6
    summary = f"{validated[best]:.3f}, at step {best}: (.*)"
    reference = Reference()
    reference.model.load_weights(re.search(summary, capsys.readouterr().out)[1], strict=False)
    assert reference.loss(ROWS[:3]).item() == pytest.approx(validated[best], rel=1e-4)
    pytest.importorskip("matplotlib")
    assert plot([*lines, {"step": 7, "loss": None}]).startswith(b"\x89PNG")


def test_a_dry_run_shows_a_row_and_writes_nothing(run):
    before = sorted(os.listdir())
    output = run("--dry-run --mask-prompt --epochs 2")
    assert "user w3 <end> assistant[[w10 <end>]]" in output
    assert re.search(r"train: 8 rows.*8 steps of 2 rows are 2 epochs.* take about", output, re.S)
    assert sorted(os.listdir()) == before


def test_a_rows_text_is_no_markup(capsys):
    data = Dataset.of([Row([0, 1], [(1, 2)])], 9)
    tokenizer = SimpleNamespace(decode=lambda t: ["[INST]:smile:\x1b[2J[/INST]", "[/]"][t[0]])
    Display(True).example(data, tokenizer)
    assert capsys.readouterr().out.endswith("\n[INST]:smile:\\x1b[2J[/INST][[[/]]]\n")


def test_a_terminal_gets_a_bar_and_ctrl_c_saves_though_it_has_gone(run):
    write_rows("train_only", train=ROWS)
    flags = f"--model float32 {FLAGS} {TRAIN} --data train_only --iters 100000 --save-every 100000"
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "MLX_DISABLE_COMPILE": "1"}
    command_line = [sys.executable, "-m", "mlx_axpby", "lora", *flags.split()]
    with subprocess.Popen(
        command_line, stdout=theirs, stderr=subprocess.PIPE, env=environment
    ) as process:
        os.close(theirs)
        try:
            shown = b""
            while not re.search(rb"\d:\d\d:\d\d\S* left", shown[-5000:]):
                shown += os.read(ours, 1000)
        finally:
            os.close(ours)
            process.send_signal(2)
        with suppress(subprocess.TimeoutExpired):
            process.wait(60)
        process.kill()
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert all(math.isfinite(a.sum()) for a in weights("adapters").values())


def test_metal_gets_what_holds_less_memory(run, as_on_metal):
    output = run(f"{TRAIN} --iters 1")
    assert re.search("lora: swapped.*\n.*loss: swapped.*rope: left", output, re.S)


def test_a_loss_that_disagrees_on_the_device_is_left(run, monkeypatch):
    run(f"{TRAIN} --skip loss --adapter-path plain")
    exact = _loss.cross_entropy
    monkeypatch.setattr(_loss, "cross_entropy", lambda *a, **named: 1.09 * exact(*a, **named))
    assert re.search("loss: left .*the mean is off by 9.0%.* Please report", run(TRAIN))
    assert_same_bits("ours", "plain")


#: The changes that need each family's kernels. The table of embeddings is never trained.
LEFT_OUT = {
    "map": {"attention", "mlp", "loss", "optimizer"},
    "reduce": {"attention", "norm", "loss", "optimizer", "linear"},
    "gather": set(),
    "loss": {"loss"},
    "tree": {"optimizer"},
    "layer": {"norm", "rope"},
    "matmul": {"linear", "lora"},
}


@pytest.mark.toolchain
@pytest.mark.parametrize("family", FAMILIES)
def test_no_family_that_fails_to_compile_ends_a_run(run, tmp_path, family):
    """On the Metal emulator, beside the run with none of our changes."""
    package = shutil.copytree(emulator.build(metallib="").parent, tmp_path / "package")
    (package / f"embedded_{family}.so").unlink()
    left = set()
    # Full training has the norms' gradients, and adapters on 4 bits have the rest.
    for more, model in [("--fine-tune-type full", "float32"), ("", "4bit")]:
        command_line = f"{TRAIN} {more} --clip-grad-norm 1 --max-seq-length 9"
        plain = run(f"{command_line} {SKIP_ALL}", model)
        ax._ext._emulate_gpu(str(package / "emulator.so"))
        try:
            output = run(command_line, model)
        finally:
            ax._ext._emulate_gpu("")
        np.testing.assert_allclose(
            losses(output), losses(plain), rtol=1e-3 if model == "float32" else 1e-2
        )
        left |= set(re.findall(r"(\w+): left .* fails on this device .*Please report", output))
    assert left == LEFT_OUT[family]


def test_help_has_both_sets_of_flags(capsys):
    (script,) = entry_points(group="console_scripts", name="mlx_axpby.lora")
    with pytest.raises(SystemExit, match="0"):
        script.load()(["--help"])
    assert re.search(
        f"usage: {command.PROGRAM}.*--mask-prompt.*--skip", capsys.readouterr().out, re.S
    )


@pytest.mark.parametrize(
    ("hide", "advice"),
    [
        ("sys.modules['mlx_lm'] = None", 'run: pip install ".[lm]"'),
        (
            "import mlx_lm.lora; del mlx_lm.lora.CONFIG_DEFAULTS",
            'Run: pip install "mlx-lm==0.32.2"',
        ),
    ],
)
def test_without_the_mlx_lm_that_we_know(hide, advice):
    start = f"import sys, runpy; {hide}; runpy.run_module('mlx_axpby', run_name='__main__')"
    done = python("-c", start, "lora", "--train", check=False)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert done.stderr.endswith(f"{advice}\n")
