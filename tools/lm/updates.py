"""Holds an update of the trainer against one unpadded row at a time, for each of mlx-lm's models.

    python -m tools.lm.updates [NAME ...]

The rows are longer than the tiny models' windows, and some pass the position at which their scales
change. The reference is the stock model in float32, with MLX's ops.
"""

import argparse
import sys
from collections import Counter
from typing import Any, NamedTuple

import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim
import numpy as np

import mlx_axpby as ax
from mlx_axpby.lm import _loss, _settings
from mlx_axpby.lm._batching.batches import batch_of, rows_of
from mlx_axpby.lm._checkpoint import Progress
from mlx_axpby.lm._data.dataset import Dataset
from mlx_axpby.lm._data.tokenizing import Row
from mlx_axpby.lm._guarded import Guarded
from mlx_axpby.lm._model import named_arrays
from mlx_axpby.lm._plan import planned
from mlx_axpby.lm._ranks import Ranks
from mlx_axpby.lm._step import Stepper
from tools.lm import models, sweep
from tools.lm.configs import LORA_KEYS, VOCABULARY

#: Of each row: its tokens, and the first that counts.
ROWS = [(42, 20), (13, 1), (11, 6), (10, 9), (3, 2)]
#: Of each array's change, or for a small one of this share of the whole update.
ERROR, SMALLEST_SHARE = 1e-3, 1e-2


class Outcome(NamedTuple):
    #: The line that the run prints.
    way: str
    faults: list[str]


def dataset(seed: int, but: int | None = None) -> Dataset:
    """The row `but` is the same for every seed."""
    rows = (
        Row(
            np.random.RandomState([i, seed * (i != but)]).randint(1, VOCABULARY, n).tolist(),
            [(first, n)],
        )
        for i, (n, first) in enumerate(ROWS)
    )
    return Dataset.of(rows, 2048)


def row_by_row(model: nn.Module, data: Dataset) -> mx.array:
    losses = []
    for i, (_, first) in enumerate(ROWS):
        tokens = mx.array(data.tokens[data.starts[i] : data.starts[i + 1]])
        losses.append(nn.losses.cross_entropy(model(tokens[None, :-1])[0], tokens[1:])[first - 1 :])
    return mx.concatenate(losses).mean()


def loss_of_one_row(stepper: Stepper, data: Dataset, number: int) -> float:
    """In the micro-batch that it shares with others, which have no target."""
    alone = np.zeros_like(data.counted)
    place = slice(*data.starts[number : number + 2])
    alone[place] = data.counted[place]
    parts = stepper.ladder.split(rows_of(data, range(len(data)), stepper.way))
    shape, rows = next(part for part in parts if number in [row.number for row in part[1]])
    batch = batch_of(Dataset(data.tokens, alone, data.starts, 0, 0, 0), shape, rows)
    return float(stepper.gradient(batch, stepper.saving)[0][0])


def compare(name: str, grad_checkpoint: bool = False, **changes: Any) -> Outcome:
    data = dataset(0)
    try:
        model = models.add_adapters(models.build(name, **changes), keys=LORA_KEYS.get(name)).train()
        mean, gradient = nn.value_and_grad(model, row_by_row)(model, data)
        mx.eval(mean, gradient, model.state)
    except (Exception, SystemExit) as failure:
        raise sweep.StockError(f"{type(failure).__name__}: {failure}") from failure
    before, expected = named_arrays(model.trainable_parameters()), named_arrays(gradient)
    before = {key: mx.array(a) for key, a in before.items()}

    ax.patch(model)
    stepper, lines = (
        Stepper(model, _loss.next_token, Guarded(optim.SGD(1), None), Ranks(), True),
        [],
    )
    settings = _settings.from_keywords(
        {"batch_size": len(ROWS), "grad_checkpoint": grad_checkpoint}
    )
    with planned(stepper, {"train": data}, settings, 1 << 30, Progress(), lines.append):
        among = [loss_of_one_row(stepper, dataset(seed, but=2), 2) for seed in (0, 1)]
        totals = stepper.train(data, list(range(len(ROWS))), 0, updates=True)

    faults, found = [], totals.sums["loss"] / totals.terms
    if not np.isclose(*among, rtol=1e-6, atol=0):
        faults.append(f"a row's loss is {among[0]} or {among[1]}, by its neighbours")
    if not np.isclose(found, float(mean), rtol=1e-5, atol=0):
        faults.append(f"the loss is {found}, and not {mean}")
    whole = sweep.norm_of(mx.stack([sweep.norm_of(a) for a in expected.values()]))
    for key, after in named_arrays(model.trainable_parameters()).items():
        size = mx.maximum(sweep.norm_of(expected[key]), SMALLEST_SHARE * whole)
        if not (error := sweep.norm_of(before[key] - after - expected[key]) / size) <= ERROR:
            faults.append(f"{key} is off by {error.item():.2g}")
    return Outcome(lines[0], faults)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the default is all")
    parser.add_argument("--grad-checkpoint", action="store_true")
    args = parser.parse_args()
    mx.disable_compile()  # MLX's compiler for the CPU would take most of the time
    counts: Counter[str] = Counter()
    for name in args.names or sweep.model_files():
        try:
            way, faults = compare(name, args.grad_checkpoint)
        except sweep.StockError as failure:
            print(f"{name}: does not run unpatched: {failure}", flush=True)
            counts["do not run unpatched"] += 1
            continue
        print(f"{name}: {'; '.join(faults or ['agrees'])}. {way}", flush=True)
        counts.update(["FAIL" if faults else "agree", way])
    print("", *(f"{count:5} {what}" for what, count in sorted(counts.items())), sep="\n")
    return int(counts["FAIL"] > 0)


if __name__ == "__main__":
    sys.exit(main())
