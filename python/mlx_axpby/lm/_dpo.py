"""Direct preference optimization (Rafailov et al., 2023), on the same batches as any other run.

A row's score is the log-probability of its targets. A pair's margin is `beta` times the chosen
side's lead in score, less the lead that it has under the reference, and its loss is
`-log(sigmoid(margin))`.

The sides are rows of their own, and may land in different micro-batches. So each row gets its
pair's loss with the other side's score as a constant. Together those have the pair's gradient.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import mlx.core as mx
import numpy as np
from mlx.nn.layers.base import Module
from mlx.utils import tree_unflatten
from numpy.typing import NDArray

from mlx_axpby.lm import _loss
from mlx_axpby.lm._batching.batches import Batch, blank_batch, slots_of
from mlx_axpby.lm._batching.shapes import Shape
from mlx_axpby.lm._data.dataset import Dataset
from mlx_axpby.lm._errors import TrainingError
from mlx_axpby.lm._loss import Objective
from mlx_axpby.lm._model import has_adapters
from mlx_axpby.lm._step import Saving, Stepper, Totals

#: By the number of a row. The chosen side's is even, and the rejected side's is the next.
Scores = dict[int, float]


@contextmanager
def adapters_off(model: Module) -> Iterator[None]:
    """Meanwhile each adapted layer is its base layer."""
    adapted = [(path, layer) for path, layer in model.named_modules() if "lora_a" in layer]
    bases = [(path, layer.get("linear", layer.get("embedding"))) for path, layer in adapted]
    for path, base in bases:
        if base is None:
            raise TrainingError(f"DPO needs a reference, but cannot turn off the adapter {path}.")
    model.update_modules(tree_unflatten(bases))
    try:
        yield
    finally:
        model.update_modules(tree_unflatten(adapted))


class PairStepper(Stepper):
    """The reference is the model as it was loaded, and so without any adapters."""

    def __init__(self, *arguments: Any, beta: float) -> None:
        super().__init__(*arguments)
        self.beta, self.has_adapters = beta, has_adapters(self.model)
        #: Of the rows of the step that is being taken.
        self.reference: Scores = {}
        #: The same for the batches of validation, which come again.
        self.evaluated: dict[tuple[int, tuple[int, ...]], Scores] = {}
        #: Without adapters: the reference's scores, by the id of the data and the number of a row.
        self.stored: dict[int, NDArray[np.float32]] = {}

    def store_reference(
        self, data: Dataset, groups: list[list[int]], trains: bool, advance: Callable[[], None]
    ) -> None:
        """Each group is batched as it will be later, so the first margins are exactly 0."""
        scores = np.zeros(2 * len(data), np.float32)
        for pairs in groups:
            for batch in (self._for_training if trains else self._for_evaluation)(data, pairs):
                scores[list(batch.rows)] = list(self._scores(batch, trains).values())
            advance()
        self.stored[id(data)] = np.array(self.ranks.sum(*scores.tolist()), np.float32)

    def evaluate(self, data: Dataset, rows: list[int]) -> Totals:
        batches = self._for_evaluation(data, rows)
        gains: Scores = {}
        for batch in batches:
            if (key := (id(data), batch.rows)) not in self.evaluated:
                self.evaluated[key] = self._reference(data, batch, trains=False)
            reference = self.evaluated[key]
            gains |= {row: s - reference[row] for row, s in self._scores(batch, False).items()}
        return self._of_pairs(batches, gains)

    def work(self, shape: Shape) -> Any:
        if self.has_adapters:
            self._scores(blank_batch(shape), trains=True, is_reference=True)
        return super().work(shape)

    def _with_inputs(self, data: Dataset, batches: list[Batch], results: list[Any]) -> Any:
        self.reference = {}
        for batch in batches:
            self.reference |= self._reference(data, batch, trains=True)
        known: Scores = {}
        for i, batch in enumerate(batches):
            elsewhere = {row ^ 1 for row in batch.rows}.difference(batch.rows)
            for later in batches[i + 1 :]:
                if not elsewhere.difference(known).isdisjoint(later.rows):
                    known |= self._scores(later, trains=True)
            offsets = [
                self.reference[row ^ 1] - self.reference[row]
                - (known[row ^ 1] if row ^ 1 in elsewhere else 0)
                for row in batch.rows
            ]  # fmt: skip
            yield batch._replace(inputs=_inputs_of(batch, offsets))
            known |= zip(batch.rows, results[i].tolist()[2:], strict=False)

    def _blank(self, shape: Shape) -> Batch:
        return (blank := blank_batch(shape))._replace(inputs=_inputs_of(blank, [0.0]))

    def _objective(self, shape: Shape, saving: Saving) -> Objective:
        def objective(model: Module, *arrays: mx.array) -> Any:
            *of_scores, partners, signs, offsets = arrays
            scores = self._scores_of(shape, saving, *of_scores)
            others = mx.stop_gradient(mx.pad(scores, (0, 1))[partners])
            losses = mx.logaddexp(0, -self.beta * signs * (scores - others + offsets))
            pairs = mx.abs(signs).sum() / 2
            return (losses * mx.abs(signs)).sum() / pairs, pairs, scores

        return objective

    def _loss(self, batch: Batch, saving: Saving) -> Any:
        self._set_mode(trains=False)
        return self._scores_of(batch.shape, saving, batch.tokens, batch.counted, slots_of(batch))

    def _totals(self, batches: list[Batch], results: list[Any]) -> Totals:
        gains = {
            row: score - self.reference[row]
            for batch, result in zip(batches, results, strict=True)
            for row, score in zip(batch.rows, result.tolist()[2:], strict=False)
        }
        return self._of_pairs(batches, gains)

    def _of_pairs(self, batches: list[Batch], gains: Scores) -> Totals:
        chosen = [row for batch in batches for row in batch.rows if row % 2 == 0]
        margins = self.beta * np.array([gains[row] - gains[row + 1] for row in chosen])
        with np.errstate(invalid="ignore"):
            loss = np.logaddexp(0, -margins).sum()
            sums = {"loss": loss, "margin": margins.sum(), "accuracy": (margins > 0).sum()}
        counted = sum(batch.targets for batch in batches)
        return self._over_ranks(
            batches, len(chosen), counted, {k: float(n) for k, n in sums.items()}
        )

    def _reference(self, data: Dataset, batch: Batch, trains: bool) -> Scores:
        if self.has_adapters:
            return self._scores(batch, trains, is_reference=True)
        return {row: float(self.stored[id(data)][row]) for row in batch.rows}

    def _scores(self, batch: Batch, trains: bool, is_reference: bool = False) -> Scores:
        """With no gradient. If it `trains`, the batch is computed as for one."""

        def scores(tokens: mx.array, counted: mx.array, slots: mx.array, *others: Any) -> mx.array:
            off = adapters_off(self.model) if is_reference else nullcontext()
            with off, self._batching(shape, *others):
                return self._scores_of(shape, self.saving, tokens, counted, slots)

        shape = batch.shape
        self._set_mode(trains)
        function = self._compiled((shape, self.saving, is_reference), scores) if trains else scores
        found: Any = function(
            batch.tokens, batch.counted, slots_of(batch), batch.keys, *batch.indices
        )
        return dict(zip(batch.rows, found.tolist(), strict=False))

    def _scores_of(
        self, shape: Shape, saving: Saving, tokens: mx.array, counted: mx.array, slots: mx.array
    ) -> mx.array:
        """One for each row that the shape has room for."""
        if self.objective is _loss.next_token:
            each, picked = _loss.of_targets(
                self.model, tokens, counted, saving.chunked, shape.counted
            )
        else:
            each, picked = _loss.each_in_mlx_ops(self.model, tokens, counted).flatten(), None
        rows = mx.arange(sum(count for count, _ in shape.frames))[:, None]
        return -mx.where(rows == (slots if picked is None else slots[picked]), each, 0).sum(1)


def _inputs_of(batch: Batch, offsets: Sequence[float]) -> tuple[mx.array, ...]:
    """For each slot: that of the other side, or one past the last; 1, -1 or 0; and a constant."""
    slots = sum(count for count, _ in batch.shape.frames)
    where = {row: slot for slot, row in enumerate(batch.rows)}
    blank = [0] * (slots - len(batch.rows))
    return (
        slots_of(batch),
        mx.array([where.get(row ^ 1, slots) for row in batch.rows] + blank),
        mx.array([1 - 2 * (row % 2) for row in batch.rows] + blank, mx.float32),
        mx.array([*offsets, *blank], mx.float32),
    )
