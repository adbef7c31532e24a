"""Fine-tune a tiny language model with LoRA twice: as mlx-lm does, and with three lines changed.

The model starts from random weights, so nothing is downloaded. Needs the `lm` extra.
"""

import argparse
import itertools
import random
import statistics
import time
from functools import partial

import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim
from mlx_lm.models import qwen3
from mlx_lm.tuner import linear_to_lora_layers
from mlx_lm.tuner.trainer import default_loss

import mlx_axpby as ax

#: As in a real model, the vocabulary dwarfs the width.
MODEL = qwen3.ModelArgs(
    model_type="qwen3",
    vocab_size=8192,
    hidden_size=32,
    intermediate_size=96,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    head_dim=16,
    rms_norm_eps=1e-6,
    rope_theta=1e4,
    max_position_embeddings=1024,
    tie_word_embeddings=True,
)
LORA = {"rank": 8, "scale": 20.0, "dropout": 0.0}
RATE = 3e-3
BATCH = 16
FERRIES = {"Ash": "six", "Birch": "nine", "Cedar": "noon", "Elm": "four"}


def timetable(rows: int, length: int) -> mx.array:
    """Rows of sentences, with a number for each word."""
    islands = random.Random(0).choices(list(FERRIES), k=rows * length)
    text = (f"The ferry to {island} leaves at {FERRIES[island]} .".split() for island in islands)
    words = itertools.islice(itertools.chain.from_iterable(text), rows * length)
    numbers: dict[str, int] = {}
    return mx.array([numbers.setdefault(word, len(numbers)) for word in words]).reshape(rows, -1)


def fine_tune(ours: bool, steps: int, tokens: int) -> None:
    mx.random.seed(0)
    model = qwen3.Model(MODEL).freeze()
    linear_to_lora_layers(model, MODEL.num_hidden_layers, LORA)
    loss, optimizer = default_loss, optim.AdamW(RATE)
    if ours:
        ax.patch(model)
        loss = ax.lm.loss
        optimizer = ax.optimizers.AdamW(RATE)
    optimizer.init(model.trainable_parameters())
    state = [model.state, optimizer.state]

    @partial(mx.compile, inputs=state, outputs=state)
    def step(batch: mx.array) -> mx.array:
        spans = mx.array([[0, tokens + 1]] * BATCH)
        (value, _), grads = nn.value_and_grad(model, loss)(model, batch, spans)
        optimizer.update(model, grads)
        return value

    losses, seconds = [], []
    mx.reset_peak_memory()
    for batch in mx.split(timetable(steps * BATCH, tokens + 1), steps):
        start = time.perf_counter()
        losses.append(step(batch))
        mx.eval(losses, state)
        seconds.append(time.perf_counter() - start)
    print(
        f"{'ours' if ours else 'stock':5}  {1e3 * statistics.median(seconds):7.1f} ms a step  "
        f"{mx.get_peak_memory() / 2**20:6.1f} MiB  loss {losses[0]:.3f} -> {losses[-1]:.3f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--tokens", type=int, default=64, help=f"in each of {BATCH} rows")
    args = parser.parse_args()
    print(f"LoRA on a tiny language model, {args.steps} steps of {BATCH} x {args.tokens} tokens:")
    for ours in (False, True):
        fine_tune(ours, args.steps, args.tokens)


if __name__ == "__main__":
    main()
