"""Fine-tune a language model with LoRA, through mlx-lm's own trainer.

The model is patched, the loss is `ax.cross_entropy`, plus `ax.kl_div` to a teacher if there is one,
and the optimizer clips with `ax.clip_grad_norm`. `--baseline` does the same in plain MLX. Needs the
`lm` extra.
"""

import argparse
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim
import numpy as np
from mlx_lm import load
from mlx_lm.tuner import TrainingArgs, linear_to_lora_layers, train
from mlx_lm.tuner.callbacks import TrainingCallback
from mlx_lm.utils import save_config

import mlx_axpby as ax

LORA = {"rank": 8, "scale": 20.0, "dropout": 0.0}
MAX_NORM = 1.0
#: Of both distributions, when distilling.
TEMPERATURE = 2.0
PADDING = -100

#: What the model learns if it is given no text of yours.
SENTENCES = [
    f"The ferry to {island} leaves at {hour}."
    for island, hour in [("Ash", "six"), ("Birch", "nine"), ("Cedar", "noon"), ("Elm", "four")]
]


def plain_cross_entropy(logits: mx.array, targets: mx.array) -> mx.array:
    losses = nn.losses.cross_entropy(logits, mx.maximum(targets, 0))
    return losses.astype(mx.float32) * (targets != PADDING)


def plain_kl_div(logits: mx.array, target_logits: mx.array, *, temperature: float) -> mx.array:
    return nn.losses.kl_div_loss(
        *(nn.log_softmax(a.astype(mx.float32) / temperature) for a in (logits, target_logits))
    )


def make_loss(
    teacher: nn.Module | None, baseline: bool
) -> Callable[..., tuple[mx.array, mx.array]]:
    def loss(model: nn.Module, batch: mx.array, spans: mx.array) -> tuple[mx.array, mx.array]:
        """The mean over the tokens within each row's span, and their number."""
        positions = mx.arange(1, batch.shape[1])
        counted = (positions >= spans[:, :1]) & (positions <= spans[:, 1:])
        targets = mx.where(counted, batch[:, 1:].astype(mx.int32), PADDING)
        logits = model(batch[:, :-1])
        if baseline:
            losses = plain_cross_entropy(logits, targets)
        else:
            losses = ax.cross_entropy(logits, targets, ignore_index=PADDING)
        if teacher is not None:
            kl_div = plain_kl_div if baseline else ax.kl_div
            divergences = kl_div(logits, teacher(batch[:, :-1]), temperature=TEMPERATURE)
            losses += TEMPERATURE**2 * divergences * counted
        return losses.sum() / counted.sum(), counted.sum()

    return loss


class ClippedAdamW(optim.AdamW):
    """The trainer has no hook for clipping, but it calls the optimizer."""

    def __init__(self, learning_rate: float, clip: Callable[..., tuple[Any, mx.array]]) -> None:
        super().__init__(learning_rate)
        self.clip = clip

    def update(self, model: nn.Module, gradients: dict) -> None:
        super().update(model, self.clip(gradients, MAX_NORM)[0])


class Report(TrainingCallback):
    def __init__(self) -> None:
        self.steps: list[dict] = []

    def on_train_loss_report(self, train_info: dict) -> None:
        self.steps.append(train_info)

    def show(self) -> None:
        # The first step compiles.
        seconds = [1 / step["iterations_per_second"] for step in self.steps[1:] or self.steps]
        print("losses:", *(f"{step['train_loss']:.5f}" for step in self.steps))
        print(f"step time: {statistics.median(seconds):.3f} s")
        print(f"peak memory: {mx.get_peak_memory() / 2**30:.3f} GiB")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    add("--teacher", metavar="MODEL", help="distil from this model, which has the same vocabulary")
    add("--data", type=Path, metavar="FILE", help="text, with one example on each line")
    add("--baseline", action="store_true", help="use plain MLX throughout")
    add("--steps", type=int, default=10)
    add("--batch-size", type=int, default=2)
    add("--max-tokens", type=int, default=12, help="in one example")
    add("--layers", type=int, default=4, help="adapt this many of the last")
    add("--learning-rate", type=float, default=1e-4)
    add("--adapters", type=Path, default=Path("adapters"), help="the folder to save them in")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    mx.random.seed(0)
    np.random.seed(0)  # the trainer shuffles with it
    model, tokenizer = load(args.model)
    teacher = load(args.teacher)[0] if args.teacher else None
    model.freeze()
    linear_to_lora_layers(model, args.layers, LORA)
    if not args.baseline:
        print(ax.patch(model))

    lines = args.data.read_text(encoding="utf-8-sig").splitlines() if args.data else SENTENCES
    encoded = (tokenizer.encode(line)[: args.max_tokens] for line in lines)
    examples = [(tokens, 0) for tokens in encoded if len(tokens) > 1]

    args.adapters.mkdir(parents=True, exist_ok=True)
    config = {"fine_tune_type": "lora", "num_layers": args.layers, "lora_parameters": LORA}
    save_config(config, args.adapters / "adapter_config.json")
    report = Report()
    train(
        model,
        ClippedAdamW(
            args.learning_rate, optim.clip_grad_norm if args.baseline else ax.clip_grad_norm
        ),
        examples,
        args=TrainingArgs(
            batch_size=args.batch_size,
            iters=args.steps,
            steps_per_report=1,
            max_seq_length=args.max_tokens,
            adapter_file=str(args.adapters / "adapters.safetensors"),
        ),
        loss=make_loss(teacher, args.baseline),
        training_callback=report,
    )
    report.show()


if __name__ == "__main__":
    main()
