"""The compiled work on a batch: its gradient, the sum of several, and the update.

An update's gradient is that of the mean loss over all its counted tokens. So each batch's gradient
is weighted by its count, on every rank, and the sum is float32.
"""

import hashlib
import math
from typing import Any, NamedTuple

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.nn.utils import average_gradients, value_and_grad
from mlx.utils import tree_map

from mlx_axpby.lm._data.dataset import Batch, Dataset
from mlx_axpby.lm._loss import Objective
from mlx_axpby.lm._ranks import Ranks


class Totals(NamedTuple):
    """Of a batch, over all ranks."""

    loss: float  # the sum, not the mean
    counted: float
    tokens: float
    positions: float


class Stepper:
    def __init__(self, model: Module, objective: Objective, optimizer: Any, ranks: Ranks) -> None:
        """The optimizer skips a gradient that is not finite. For evaluation alone, it is None."""
        self.model, self.objective, self.optimizer, self.ranks = model, objective, optimizer, ranks
        #: The gradients since the last update, each times its count, and those counts.
        self.sums: Any = None
        self.counted = 0.0
        if optimizer is None:
            return
        optimizer.init(model.trainable_parameters())
        self.state = [model.state, optimizer.state, mx.random.state]
        self._add = mx.compile(self._added, self.state, self.state)
        self._apply = mx.compile(self._applied, self.state, self.state)
        self._learn = mx.compile(self._learned, self.state, self.state)

    def train(self, data: Dataset, rows: list[int], seed: object, updates: bool) -> Totals:
        """Takes the gradient of these rows, and with `updates` applies all that were taken."""
        # Dropout follows from the seed alone, so a resumed run needs no saved random state.
        digest = hashlib.sha256(f"{seed} {self.ranks.rank}".encode()).digest()
        mx.random.seed(int.from_bytes(digest[:8], "little"))
        if not self.model.training:
            self.model.train()
        batches = self._batches(data, rows)
        if updates and self.sums is None and len(batches) == self.ranks.size == 1:
            results = [self._learn(batches[0].tokens, batches[0].counted)]
            mx.eval(results, self.state)
            return self._totals(batches, results)

        if self.sums is None:
            parameters = self.model.trainable_parameters()
            self.sums = tree_map(lambda a: mx.zeros(a.shape, mx.float32), parameters)
        results = []
        for batch in batches:
            self.sums, result = self._add(self.sums, batch.tokens, batch.counted)
            mx.eval(self.sums, result, self.state)
            results.append(result)
        totals = self._totals(batches, results)
        self.counted += totals.counted
        if updates:
            self._apply(self.sums, mx.array(self.ranks.size / (self.counted or math.inf)))
            self.sums, self.counted = None, 0.0
            mx.eval(self.state)
        return totals

    def evaluate(self, data: Dataset, rows: list[int]) -> Totals:
        if self.model.training:
            self.model.eval()
        batches = self._batches(data, rows)
        return self._totals(batches, [self.objective(self.model, *b[:2]) for b in batches])

    def gradient(self, tokens: mx.array, counted: mx.array) -> tuple[Any, Any]:
        """The mean and the count, and the mean's gradient."""
        parameters = self.model.trainable_parameters()
        try:
            return value_and_grad(self.model, self.objective)(self.model, tokens, counted)  # type: ignore[no-any-return]
        finally:
            self.model.update(parameters)  # in place of the transform's tracers

    def _batches(self, data: Dataset, rows: list[int]) -> list[Batch]:
        """This rank's share."""
        mine = rows[self.ranks.rank :: self.ranks.size]
        return [data.batch(mine)] if mine else []

    def _totals(self, batches: list[Batch], results: list[Any]) -> Totals:
        counts = [float(count) for _, count in results]
        loss = sum(float(mean) * n for (mean, _), n in zip(results, counts, strict=True) if n)
        sizes = sum(b.real for b in batches), sum(b.positions for b in batches)
        return Totals(*self.ranks.sum(loss, sum(counts), *sizes))

    def _learned(self, tokens: mx.array, counted: mx.array) -> Any:
        result, gradient = self.gradient(tokens, counted)
        self.optimizer.update(self.model, gradient)
        return result

    def _added(self, sums: Any, tokens: mx.array, counted: mx.array) -> Any:
        result, gradient = self.gradient(tokens, counted)
        count = mx.array(result[1], mx.float32)
        return tree_map(lambda s, g: s + count * g.astype(mx.float32), sums, gradient), result

    def _applied(self, sums: Any, factor: mx.array) -> None:
        means = average_gradients(sums, self.ranks.group)
        self.optimizer.update(self.model, tree_map(lambda mean: mean * factor, means))
