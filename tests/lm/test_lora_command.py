"""`python -m mlx_axpby lora` beside `mlx_lm.lora`, on a tiny model of random weights."""

import json
import re
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest
from mlx.utils import tree_flatten

import mlx_axpby as ax
from arrays import to_numpy
from families.loss.heads import primitives
from mlx_axpby._commands import lora as command
from mlx_axpby.lm import _loss
from processes import python

pytest.importorskip("mlx_lm")

import mlx_lm
from mlx_lm import fuse, lora
from mlx_lm.models import qwen3
from mlx_lm.tuner import trainer
from tokenizers import Tokenizer, pre_tokenizers
from tokenizers.models import WordLevel
from transformers import PreTrainedTokenizerFast

from tools.families import FAMILIES
from tools.lm import models
from tools.lm.configs import tiny_config
from tools.metal import emulator

WORDS = ["<end>", *(f"w{i}" for i in range(31))]
SHAPE = {"num_hidden_layers": 1, "vocab_size": len(WORDS)}
TEMPLATE = "{% for message in messages %}{{ message.content }} {% endfor %}"
FLAGS = "--data data --num-layers 1 --batch-size 2 --max-seq-length 9 --learning-rate 2e-4"
TRAIN = "--train --iters 4 --steps-per-report 1"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds data, and the same model in float32, in bfloat16 and in 4 bits."""
    root = tmp_path_factory.mktemp("lora")
    words = Tokenizer(WordLevel({word: i for i, word in enumerate(WORDS)}, "<end>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=words, eos_token="<end>", chat_template=TEMPLATE
    )
    for name in ["float32", "bfloat16", "4bit"]:
        with mx.stream(mx.cpu):
            model = models.build("qwen3", getattr(mx, name, mx.bfloat16), **SHAPE)
            config = tiny_config("qwen3") | SHAPE
            if name == "4bit":
                model, config = mlx_lm.utils.quantize_model(model, config, 32, 4)
            tokenizer.save_pretrained(root / name)
            (root / name / "config.json").write_text(json.dumps(config))
            model.save_weights(str(root / name / "model.safetensors"))
    rows = [
        {"prompt": " ".join(WORDS[i : i + 3]), "completion": " ".join(WORDS[i + 3 : i + 5 + i % 3])}
        for i in range(1, 9)
    ]
    (root / "data").mkdir()
    for name, part in [("train", rows), ("valid", rows[:2]), ("test", rows[2:6])]:
        (root / "data" / f"{name}.jsonl").write_text("\n".join(map(json.dumps, part)))
    return root


@pytest.fixture(autouse=True)
def _contained(folder, tmp_path, monkeypatch, uncompiled):
    """Runs in a folder of its own, and undoes what mlx-lm changes for the whole process."""
    for path in folder.iterdir():
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")
    monkeypatch.setattr(qwen3.TransformerBlock, "__call__", qwen3.TransformerBlock.__call__)


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs either command, with adapters in a folder named after it, and returns its output."""

    def run(side, flags, model="bfloat16"):
        argv = f"--model {model} --adapter-path {side} {FLAGS} {flags}".split()
        if side == "stock":
            monkeypatch.setattr(sys, "argv", ["mlx_lm.lora", *argv])
            lora.main()
        else:
            assert command.main(argv) == 0
        return re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)

    return run


def losses(output):
    """In the order printed: validation comes before the first step and before the last."""
    found = re.findall(r"(?:val|Test loss) (\d+\.\d+)|(\d+\.\d+) [▲▼]", output)
    assert found, output
    return np.array([float(a or b) for a, b in found])


def weights(side):
    return {name: to_numpy(a) for name, a in mx.load(f"{side}/adapters.safetensors").items()}


@pytest.fixture
def assert_same_files(run):
    """Compares what training changed in each array: most of an adapter is its random start."""

    def compare(allowed, flags="", model="float32"):
        run("stock", f"{TRAIN} {flags} --iters 0 --adapter-path start", model)
        start, ours, stock = map(weights, ["start", "ours", "stock"])
        assert ours.keys() == stock.keys()
        for name, first in start.items():
            change = np.linalg.norm(stock[name] - first)
            assert np.linalg.norm(ours[name] - stock[name]) <= allowed * change, name
            assert change > 0, name
        assert_same_configs()

    return compare


def assert_same_configs(sides=("ours", "stock")):
    ours, stock = (json.loads(Path(side, "adapter_config.json").read_text()) for side in sides)
    assert ours | {"adapter_path": ""} == stock | {"adapter_path": ""}


@pytest.mark.parametrize(
    "flags",
    [
        "--test --mask-prompt --save-every 2",
        "--fine-tune-type dora --optimizer adamw",
        "--fine-tune-type full --optimizer sgd",
        "--optimizer muon --grad-checkpoint",
        "--optimizer adafactor --grad-accumulation-steps 2",
        "-c options.yaml",
    ],
)
def test_float32_runs_are_the_same(run, assert_same_files, flags):
    Path("options.yaml").write_text(
        "seed: 3\n"
        "lora_parameters: {rank: 4, scale: 3.3, dropout: 0.3}\n"
        "lr_schedule: {name: cosine_decay, warmup: 1, arguments: [1e-3, 4]}\n"
    )
    ours, stock = (run(side, f"{TRAIN} {flags}", "float32") for side in ["ours", "stock"])
    assert ours.count("mlx-axpby\n") == ours.count("loss: swapped") == 1
    assert ("lora: swapped 7 layers" in ours) == ("--fine-tune-type" not in flags)
    assert ("optimizer: swapped" in ours) == (not re.search("muon|adafactor", flags))
    assert "stochastic" not in ours
    np.testing.assert_allclose(losses(ours), losses(stock), rtol=0, atol=1.1e-3)  # the last digit
    assert_same_files(1e-3, flags)
    assert sorted(p.name for p in Path("ours").iterdir()) == sorted(
        p.name for p in Path("stock").iterdir()
    )


@pytest.mark.parametrize("model", ["bfloat16", "4bit"])
def test_bfloat16_runs_are_the_same_up_to_rounding(run, assert_same_files, model):
    ours, stock = (run(side, f"{TRAIN} --test", model) for side in ["ours", "stock"])
    assert "bfloat16 matmuls" in ours
    np.testing.assert_allclose(losses(ours), losses(stock), rtol=mx.finfo(mx.bfloat16).eps)
    assert losses(ours)[-3] < losses(ours)[0] - 0.1
    assert_same_files(0.25, model=model)  # Adam gives a gradient that is all rounding a full step


def test_adapters_pass_between_the_two(run, monkeypatch):
    last_validation = {side: losses(run(side, TRAIN))[-2] for side in ["ours", "stock"]}
    for tester, trained in [("ours", "stock"), ("stock", "ours")]:
        tested, expected = (
            losses(run(side, f"--test --adapter-path {trained}")) for side in (tester, trained)
        )
        assert tested == pytest.approx(expected, rel=1e-2)
        resume = f"--resume-adapter-file {trained}/adapters.safetensors --adapter-path resumed"
        assert losses(run(tester, f"{TRAIN} --iters 1 {resume}"))[0] < last_validation[trained]

    monkeypatch.setattr(sys, "argv", ["fuse", "--model", "bfloat16", "--adapter-path", "ours"])
    fuse.main()
    (base, _), (fused, _) = mlx_lm.load("bfloat16"), mlx_lm.load("fused_model")
    adapted, tokenizer = mlx_lm.load("bfloat16", adapter_path="ours")
    tokens = mx.array([[1, 2, 3, 4]])
    near, far = (mx.linalg.norm(model(tokens) - adapted(tokens)) for model in (fused, base))
    assert near < far / 10
    assert set(mlx_lm.generate(adapted, tokenizer, "w1 w2", max_tokens=3).split()) <= set(WORDS)
    assert weights("ours").keys() <= dict(tree_flatten(adapted.parameters())).keys()


def test_testing_alone_is_patched_too(run):
    run("stock", f"{TRAIN} --iters 1")
    assert run("ours", "--test --adapter-path stock").count("lora: swapped 7 layers") == 1


def test_skipping_everything_gives_the_same_bits(run, assert_same_files):
    run("stock", TRAIN)
    assert "swapped" not in run(
        "ours", f"{TRAIN} --skip lora norm rope --skip mlp embedding linear loss optimizer"
    )
    assert_same_files(0, model="bfloat16")
    output = run("ours", f"{TRAIN} --skip lora")
    assert "lora: left 7 layers: skipped" in output
    assert "loss: swapped" in output


def test_stochastic_rounding_is_said_once_and_moves_the_weights(run):
    flags = f"{TRAIN} --fine-tune-type full --learning-rate 1e-5"
    assert run("ours", flags).count("stochastically") == 1
    run("stock", flags)
    start = {name: to_numpy(a) for name, a in mx.load("bfloat16/model.safetensors").items()}
    ours, stock = (
        sum((a != start[name]).sum() for name, a in weights(side).items() if "norm" in name)
        for side in ["ours", "stock"]
    )
    assert ours > stock == 0


@pytest.mark.parametrize("skip", ["", "--skip optimizer"])
def test_clipping_and_skipping(run, monkeypatch, skip):
    sgd = f"{TRAIN} --optimizer sgd --learning-rate 1 {skip}"
    output = run("ours", f"{sgd} --clip-grad-norm 1e-3 --skip-nonfinite", "float32")
    assert re.search("norm of 0.001; it skips.*skipped 0 steps", output, re.S)
    moved = np.linalg.norm([np.linalg.norm(a) for k, a in weights("ours").items() if "lora_b" in k])
    assert 1e-3 < moved <= 4e-3

    loss = command.lm.loss
    monkeypatch.setattr(command.lm, "loss", lambda *a: (loss(*a)[0] * mx.nan, loss(*a)[1]))
    assert "skipped 4 steps" in run("ours", f"{sgd} --skip-nonfinite", "float32")
    assert not any(a.any() for name, a in weights("ours").items() if "lora_b" in name)


@pytest.mark.parametrize("optimizer", ["muon", "adafactor"])
def test_guards_that_never_act_leave_mlxs_optimizer_as_it_is(run, assert_same_files, optimizer):
    flags = f"--optimizer {optimizer}"
    output = run("ours", f"{TRAIN} {flags} --clip-grad-norm 1e9 --skip-nonfinite", "float32")
    assert re.search("we have no .*; it clips .*; it skips.*skipped 0 steps", output, re.S)
    run("stock", f"{TRAIN} {flags}", "float32")
    assert_same_files(1e-3, flags)


def test_our_options_in_yaml(run):
    Path("options.yaml").write_text("skip: [loss]")
    assert "loss: left" in run("ours", f"{TRAIN} --iters 1 -c options.yaml")
    assert "skip" not in json.loads(Path("ours/adapter_config.json").read_text())
    Path("options.yaml").write_text("skip: lara")
    with pytest.raises(ValueError, match=r"unknown name 'lara'.* lora, .* loss"):
        run("ours", f"{TRAIN} -c options.yaml")


def test_metal_gets_what_holds_less_memory(run, as_on_metal):
    assert re.search("lora: swapped.*\n.*loss: swapped", run("ours", f"{TRAIN} --iters 1"))


def test_the_run_is_the_same_in_chunks(run, assert_same_files, set_limits, monkeypatch):
    set_limits(chunk_bytes=1, min_chunk_rows=5)
    chunks, loss = [], command.lm.loss

    def counting(*arguments):
        mean, count = loss(*arguments)
        chunks.append(primitives(mean)["After"])
        return mean, count

    monkeypatch.setattr(command.lm, "loss", counting)
    for side in ["ours", "stock"]:
        run(side, TRAIN, "float32")
    assert min(chunks[-4:]) == 4  # of 16 rows
    assert_same_files(1e-3)


def test_a_loss_that_disagrees_on_the_device_is_left(run, assert_same_files, monkeypatch):
    exact = _loss.cross_entropy
    monkeypatch.setattr(_loss, "cross_entropy", lambda *a, **named: 1.09 * exact(*a, **named))
    output = run("ours", f"{TRAIN} --skip lora linear mlp norm rope optimizer")
    assert re.search("loss: left .*the mean is off by 9.0%.* Please report", output)
    run("stock", TRAIN)
    assert_same_files(0, model="bfloat16")


#: The changes that need each family's kernels. mlx-lm never trains the table of embeddings.
LEFT_OUT = {
    "map": {"mlp", "loss", "optimizer", "linear"},
    "reduce": {"norm", "loss", "optimizer", "linear"},
    "gather": set(),
    "loss": {"loss"},
    "tree": {"optimizer"},
    "layer": {"norm", "rope"},
    "matmul": {"linear"},
}


@pytest.mark.toolchain
@pytest.mark.parametrize("family", FAMILIES)
def test_no_family_that_fails_to_compile_ends_a_run(run, tmp_path, family):
    """On the Metal emulator, beside the run with none of our changes."""
    package = shutil.copytree(emulator.build(metallib="").parent, tmp_path / "package")
    (package / f"embedded_{family}.so").unlink()
    # A class is recognised once, on the CPU's stream, which the emulator is about to take over.
    ax.patch(models.build("qwen3", mx.float32, **SHAPE))
    left = set()
    # Full training has the norms' gradients, and adapters on 4 bits have the rest.
    for more, model in [("--fine-tune-type full", "float32"), ("", "4bit")]:
        command_line = f"{TRAIN} {more} --clip-grad-norm 1 --skip-nonfinite"
        plain = run("ours", f"{command_line} --skip {' '.join(command.CHANGES)}", model)
        ax._ext._emulate_gpu(str(package / "emulator.so"))
        try:
            output = run("ours", command_line, model)
        finally:
            ax._ext._emulate_gpu("")
        np.testing.assert_allclose(
            losses(output), losses(plain), rtol=1e-3 if model == "float32" else 1e-2
        )
        left |= set(re.findall(r"(\w+): left .* fails on this device .*Please report", output))
    assert left == LEFT_OUT[family]


def test_help_has_both_sets_of_flags(capsys):
    with pytest.raises(SystemExit, match="0"):
        command.main(["--help"])
    assert re.search(
        f"usage: {command.PROGRAM}.*--mask-prompt.*--skip", capsys.readouterr().out, re.S
    )


@pytest.mark.parametrize(
    "flags",
    [
        "--train --no-such-flag",
        "--train --optimizer lion",
        "--train --model ./no/such/model",
        "--train --data broken",
        "--train --batch-size 64",
        "--train --num-layers 9",
        "--test --adapter-path nowhere",
        "-c nowhere.yaml",
        "",
    ],
)
def test_errors_are_those_of_mlx_lm(run, capsys, flags):
    Path("broken").mkdir()
    Path("broken/train.jsonl").write_text('{"text": ')
    before, outcomes = dict(vars(lora)), []
    for side in ["ours", "stock"]:
        with pytest.raises((Exception, SystemExit)) as caught:
            run(side, flags)
        outcomes.append(
            (caught.type, str(caught.value), capsys.readouterr().err.partition("error:")[2])
        )
    assert outcomes[0] == outcomes[1]
    assert vars(lora) == before


def calls_through_the_module(args, model, train_set, valid_set, training_callback=None):
    trainer.train(model, None, train_set)


def excludes_the_last_position(model, batch, lengths):
    return trainer.default_loss(model, batch, lengths - mx.array([0, 1]))


def sums_the_losses(model, batch, lengths):
    mean, count = trainer.default_loss(model, batch, lengths)
    return mean * count, count


def train_with(default):
    def train(model, loss=default, **others):
        raise AssertionError("it must not start")

    return train


@pytest.mark.parametrize(
    ("name", "replacement"),
    [
        ("build_parser", None),
        ("evaluate_model", None),
        ("train", None),
        ("train_model", calls_through_the_module),
        ("train", lambda model, objective=None, **others: None),
        ("train", train_with(excludes_the_last_position)),
        ("train", train_with(sums_the_losses)),
        ("train", train_with(lambda model, batch, lengths, weights: None)),
    ],
)
def test_moved_internals_are_refused(monkeypatch, capsys, name, replacement):
    monkeypatch.setattr(lora, name, replacement) if replacement else monkeypatch.delattr(lora, name)
    assert command.main(f"--model float32 {FLAGS} {TRAIN}".split()) == 1
    assert "known to work with mlx-lm 0.32.2" in capsys.readouterr().err
    assert not Path("adapters/adapters.safetensors").exists()


def test_another_loss_for_testing_is_refused(monkeypatch, capsys):
    monkeypatch.setattr(lora, "evaluate", train_with(sums_the_losses))
    assert command.main(f"--model float32 {FLAGS} {TRAIN} --iters 1 --test".split()) == 1
    assert "its loss is not the one" in capsys.readouterr().err


def test_without_mlx_lm():
    hide = "import sys, runpy; sys.modules['mlx_lm'] = None; "
    start = "runpy.run_module('mlx_axpby', run_name='__main__')"
    done = python("-c", hide + start, "lora", "--train", check=False)
    assert done.returncode == 1
    assert done.stderr.endswith('run: pip install ".[lm]"\n')


def test_two_processes(run, assert_same_files):
    """Each takes half of a batch of whole rows, so together they train as one process does.

    They get the environment that `mlx.launch` would give them. That program spins while it waits.
    """
    flags = f"{TRAIN} --max-seq-length 5"
    run("stock", flags, "float32")
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ring = [["{}:{}".format(*listener.getsockname())] for listener in (a, b)]
    Path("ring.json").write_text(json.dumps(ring))
    arguments = f"-m mlx_axpby lora --model float32 --adapter-path ours {FLAGS} {flags}".split()

    def output_of(rank):
        return python(
            *arguments, MLX_HOSTFILE="ring.json", MLX_RANK=rank, MLX_DISABLE_COMPILE="1"
        ).stdout

    with ThreadPoolExecutor(2) as threads:
        assert [text.count("lora: swapped") for text in threads.map(output_of, "01")] == [1, 0]
    assert_same_files(1e-3)
