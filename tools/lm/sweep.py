"""Patches a tiny model from each of mlx-lm's model files, and compares it with the stock one.

    python -m tools.lm.sweep [NAME ...]

Each has adapters on every layer, and trained embeddings. Compared are the loss, each gradient,
and the logits of a prompt and of further tokens with a cache. Our loss is taken in chunks, if the
head can be.
"""

import argparse
import importlib
import pkgutil
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import mlx.core as mx
import mlx.nn as nn
import mlx_lm.models
from mlx.utils import tree_flatten
from mlx_lm.models.cache import make_prompt_cache

import mlx_axpby as ax
from mlx_axpby.lm import _loss
from tools.lm import models
from tools.lm.configs import LORA_KEYS, VOCABULARY

#: Errors are shares of the norm. In float32 only the order of sums differs.
FLOAT32_ERROR = 1e-4
#: In bfloat16, ours may be this many times as far from float32 as stock is, plus one rounding.
BFLOAT16_RATIO = 2
#: In bfloat16 our best batch is held against stock's median. On either side, a rounding now and
#: then sends a token to another expert, whereas a fault shows in every batch.
BATCHES = 3
#: Of a batch's 16 rows, so that the last chunk is ragged.
CHUNKED_LOSS = partial(_loss.next_token, chunked=6)

GRADIENT, ALL_GRADIENTS = "the gradient of ", "the norm of all gradients"
#: Of that norm. A smaller gradient is mostly the rounding of terms that cancel.
SMALLEST_SHARE = 1e-3

Outputs = dict[str, mx.array]


class StockError(Exception):
    """The model does not run on this machine as mlx-lm has it."""


@dataclass(frozen=True)
class Outcome:
    swapped: list[str]
    #: The reasons for which layers were left.
    left: set[str]
    faults: list[str]
    #: What keeps the head from being chunked, or None.
    blocker: str | None


def norm_of(a: mx.array) -> mx.array:
    return mx.linalg.norm(a.astype(mx.float32).flatten())


def outputs(model: nn.Module, loss: Callable, seed: int) -> Outputs:
    batch = mx.random.randint(0, VOCABULARY, (2, 9), key=mx.random.key(seed))
    counted = _loss.between(mx.array([[0, 9], [3, 7]]), 9)
    (mean, _), gradients = nn.value_and_grad(model.train(), loss)(model, batch, counted)
    cache = make_prompt_cache(model.eval())
    prompt_and_tokens = mx.split(batch[:1], [6, 7, 8], axis=1)
    logits = mx.concatenate([model(piece, cache=cache) for piece in prompt_and_tokens], axis=1)
    results = {
        "loss": mean,
        **{GRADIENT + path: a for path, a in tree_flatten(gradients)},
        ALL_GRADIENTS: mx.linalg.norm(mx.stack([norm_of(a) for _, a in tree_flatten(gradients)])),
        "generation": logits[..., :VOCABULARY],
    }
    results = {name: a.astype(mx.float32).flatten() for name, a in results.items()}
    mx.eval(results)
    return results


def errors(runs: list[Outputs], exact: list[Outputs], key: str) -> mx.array:
    """One for each batch. A gradient that cancels, or is 0, is measured by the others' size."""
    got, want = (mx.stack([run[key] for run in side]) for side in (runs, exact))
    size = mx.linalg.norm(want, axis=1)
    if key.startswith(GRADIENT):
        size = mx.maximum(size, mx.stack([SMALLEST_SHARE * run[ALL_GRADIENTS][0] for run in exact]))
    return mx.linalg.norm(got - want, axis=1) / size


def stock_model(name: str, dtype: mx.Dtype) -> tuple[nn.Module, list[Outputs]]:
    try:
        model = models.add_adapters(models.build(name, dtype), keys=LORA_KEYS.get(name))
        for layer in model.modules():
            if isinstance(layer, nn.Embedding):
                layer.unfreeze()
        return model, [outputs(model, _loss.in_mlx_ops, seed) for seed in range(BATCHES)]
    except (Exception, SystemExit) as failure:
        raise StockError(f"{type(failure).__name__}: {failure}") from failure


def blocker_in(model: nn.Module) -> str | None:
    """Looks as a training step does: inside a transform, where compiled helpers are inlined."""

    found = []

    def loss(model: nn.Module) -> mx.array:
        logits = model(mx.zeros((2, 8), mx.int32))
        found.append(ax.lm.chunking_blocker(logits))
        return logits.sum()

    nn.value_and_grad(model.train(), loss)(model)
    return found[0]


def compare(name: str) -> Outcome:
    faults, exact = [], None
    for dtype in [mx.float32, mx.bfloat16]:
        model, stock = stock_model(name, dtype)
        exact = exact or stock
        with warnings.catch_warnings(action="error"):
            report = ax.patch(model)
        ours = [outputs(model, CHUNKED_LOSS, seed) for seed in range(BATCHES)]
        for key in ours[0]:
            if dtype == mx.float32:
                found, allowed = errors(ours, exact, key).max().item(), FLOAT32_ERROR
            else:
                found = errors(ours, exact, key).min().item()
                theirs = mx.median(errors(stock, exact, key)).item()
                allowed = BFLOAT16_RATIO * theirs + mx.finfo(dtype).eps / 2
            if not found <= allowed:
                faults.append(f"{key} in {dtype}: off by {found:.2g}, of {allowed:.2g} allowed")
        ax.unpatch(model)
        again = outputs(model, _loss.in_mlx_ops, 0)
        if not mx.array_equal(again["generation"], stock[0]["generation"]):
            faults.append(f"unpatch does not give the same bits in {dtype}")
    return Outcome(sorted(report.swapped), set(report.left.values()), faults, blocker_in(model))


def model_files() -> list[str]:
    def has_model(name: str) -> bool:
        try:
            return hasattr(importlib.import_module(f"mlx_lm.models.{name}"), "Model")
        except SystemExit:  # it wants another package, which `compare` reports
            return True

    names = [module.name for module in pkgutil.iter_modules(mlx_lm.models.__path__)]
    return list(filter(has_model, names))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the default is all")
    names = parser.parse_args().names or model_files()
    mx.disable_compile()  # MLX's compiler for the CPU would take most of the time
    counts: Counter[str] = Counter()
    for name in names:
        try:
            outcome = compare(name)
        except StockError as failure:
            print(f"{name}: does not run unpatched: {failure}", flush=True)
            counts["do not run unpatched"] += 1
            continue
        print(f"{name}:", "; ".join(outcome.faults or ["agrees"]), outcome.swapped, flush=True)
        counts["FAIL" if outcome.faults else "agree"] += 1
        if outcome.blocker:
            print(f"{name}: {outcome.blocker}", flush=True)
        counts[
            "have a head that cannot be chunked" if outcome.blocker else "have their head chunked"
        ] += 1
        counts.update(f"get the swap {kind}" for kind in outcome.swapped)
        counts.update(f"have a layer left: {reason}" for reason in outcome.left)
    print(f"\nOf {len(names)} model files:")
    for what, count in sorted(counts.items()):
        print(f"{count:5} {what}")
    return int(counts["FAIL"] > 0)


if __name__ == "__main__":
    sys.exit(main())
