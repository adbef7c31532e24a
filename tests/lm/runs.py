"""Tiny models and data for runs of the `lora` command, and a plain trainer to hold them against."""

import json
import re
from pathlib import Path

import mlx.core as mx
import mlx.nn as nn
import mlx_lm
import numpy as np
from mlx.utils import tree_flatten
from mlx_lm.tuner.trainer import default_loss
from mlx_lm.tuner.utils import linear_to_lora_layers
from tokenizers import Tokenizer, pre_tokenizers
from tokenizers.models import WordLevel
from transformers import PreTrainedTokenizerFast

from arrays import to_numpy
from tools.lm import models
from tools.lm.configs import tiny_config

WORDS = ["<end>", "user", "assistant", *(f"w{i}" for i in range(3, 32))]
SHAPE = {"num_hidden_layers": 2, "vocab_size": len(WORDS)}
TEMPLATE = (
    "{% for message in messages %}{{ message.role }} {{ message.content }} <end> {% endfor %}"
    "{% if add_generation_prompt %}assistant {% endif %}"
)
FLAGS = "--data data --num-layers 1 --batch-size 2 --learning-rate 2e-4"
TRAIN = "--train --iters 4 --steps-per-report 1"
#: Python's arguments for a process that gives the bits of the `run` fixture.
LORA_ON_THE_CPU = [
    "-c",
    "import mlx.core as mx; mx.set_default_device(mx.cpu); "
    "from mlx_axpby.__main__ import main; exit(main())",
    "lora",
]
LORA = {"rank": 8, "scale": 20.0, "dropout": 0.0}


def row(prompt, answer, start=0):
    """With so many words in each."""
    words = [WORDS[3 + (start + 7 * i) % 29] for i in range(prompt + answer)]
    return {"prompt": " ".join(words[:prompt]), "completion": " ".join(words[prompt:])}


ROWS = [row(1 + i % 3, 1 + 5 * i % 7, i) for i in range(8)]


def write_rows(folder, **splits):
    Path(folder).mkdir(exist_ok=True)
    for name, rows in splits.items():
        Path(folder, f"{name}.jsonl").write_text("".join(json.dumps(r) + "\n" for r in rows))


def write_models_and_data(root):
    """The same model in several types."""
    words = Tokenizer(WordLevel({word: i for i, word in enumerate(WORDS)}, "<end>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=words, eos_token="<end>", chat_template=TEMPLATE
    )
    for name in ["float32", "bfloat16", "float16", "4bit"]:
        with mx.stream(mx.cpu):
            model = models.build("qwen3", getattr(mx, name, mx.bfloat16), **SHAPE)
            config = tiny_config("qwen3") | SHAPE
            if name == "4bit":
                model, config = mlx_lm.utils.quantize_model(model, config, 32, 4)
            tokenizer.save_pretrained(root / name)
            (root / name / "config.json").write_text(json.dumps(config))
            model.save_weights(str(root / name / "model.safetensors"))
    write_rows(root / "data", train=ROWS, valid=ROWS[:3], test=ROWS[3:6])


def losses(output):
    """In the order printed."""
    found = re.findall(r"(?:val|Test loss) (\d+\.\d+)|(\d+\.\d+) [▲▼]", output)
    assert found, output
    return np.array([float(a or b) for a, b in found])


def weights(folder="ours", name="adapters.safetensors"):
    return {key: to_numpy(a) for key, a in mx.load(f"{folder}/{name}").items()}


def metrics(key, folder="ours"):
    lines = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    return {line["step"]: line[key] for line in lines if key in line}


def files(folder="ours"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def assert_same_bits(folder, other):
    np.testing.assert_equal(weights(folder), weights(other))


def assert_same_changes(found, expected, start, allowed):
    """What training changed in each array: most of an adapter is its random start."""
    assert found.keys() == expected.keys()
    for name, first in start.items():
        change = np.linalg.norm(expected[name] - first)
        assert np.linalg.norm(found[name] - expected[name]) <= allowed * change, name
    assert any((expected[name] != first).any() for name, first in start.items())


def plain_loss(model, batch, lengths):
    """mlx-lm's, which takes the second of `lengths` for a position that counts."""
    return default_loss(model, batch, lengths - mx.array([0, 1]))


class Reference:
    """Takes one unpadded row at a time, in float32, with MLX's ops and no code of ours."""

    def __init__(self, kind="lora", mask_prompt=False, longest=2048):
        self.model, _ = mlx_lm.load("float32")
        self.mask_prompt, self.longest = mask_prompt, longest
        mx.random.seed(0)
        self.model.freeze()
        if kind == "full":
            self.model.layers[-1].unfreeze()
        else:
            linear_to_lora_layers(self.model, 1, LORA, kind == "dora")
        self.start = self.weights()

    def weights(self):
        return {name: to_numpy(a) for name, a in tree_flatten(self.model.trainable_parameters())}

    def token_losses(self, row):
        prompt = f"user {row['prompt']} <end> assistant".split()
        words = [*prompt, *row["completion"].split(), "<end>"][: self.longest]
        tokens = mx.array([WORDS.index(word) for word in words])
        each = nn.losses.cross_entropy(self.model(tokens[None, :-1])[0], tokens[1:])
        return each[len(prompt) - 1 :] if self.mask_prompt else each

    def loss(self, rows):
        return mx.concatenate([self.token_losses(row) for row in rows]).mean()

    def train(self, optimizer, *updates):
        """Each update is a list of rows. Returns their losses."""
        found = []
        for rows in updates:
            mean, gradients = nn.value_and_grad(self.model, self.loss)(rows)
            optimizer.update(self.model, gradients)
            found.append(mean.item())
        return found

    def assert_reached_by(self, folder="ours", allowed=1e-3):
        assert_same_changes(weights(folder), self.weights(), self.start, allowed)
