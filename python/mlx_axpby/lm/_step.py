"""The compiled work of a step: the gradient of a micro-batch, the sum of several, and the update.

An update's gradient is that of the mean loss over all its counted tokens. So each micro-batch's
gradient is weighted by its count, on every rank, and the sum is float32.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.nn.utils import average_gradients, value_and_grad
from mlx.utils import tree_flatten, tree_map

from mlx_axpby.lm import _loss
from mlx_axpby.lm._batching.batches import (
    Batch,
    batch_of,
    blank_batch,
    by_length,
    hashed,
    rows_apart,
    rows_of,
)
from mlx_axpby.lm._batching.ladder import Ladder
from mlx_axpby.lm._batching.shapes import Shape, Way, this_device
from mlx_axpby.lm._data.dataset import Dataset
from mlx_axpby.lm._dropout import dropouts_of, dropping_by_token
from mlx_axpby.lm._loss import Objective
from mlx_axpby.lm._ranks import Ranks
from mlx_axpby.lm._recompute import recomputing


class Totals(NamedTuple):
    """Of a batch, over all ranks."""

    loss: float  # the sum, not the mean
    counted: float
    tokens: float
    positions: float


class Saving(NamedTuple):
    """What trades time for memory."""

    #: So many are checkpointed, from the first that has a backward pass.
    layers: int
    #: As `cross_entropy` takes it.
    chunked: int


class Stepper:
    #: These are set as the run is planned.
    way: Way
    ladder: Ladder
    peak_of_trials = 0

    def __init__(
        self, model: Module, objective: Objective, optimizer: Any, ranks: Ranks, chunked: int
    ) -> None:
        """The optimizer skips a gradient that is not finite. For evaluation alone, it is None."""
        self.model, self.objective, self.optimizer, self.ranks = model, objective, optimizer, ranks
        self.device, self.saving = this_device(), Saving(0, chunked)
        self.layers, self.dropouts = _with_a_backward_pass(model), dropouts_of(model)
        #: The gradients since the last update, each times its count, and those counts.
        self.sums: Any = None
        self.counted = 0.0
        self.compiled: dict[tuple[Shape, Saving], Callable[..., Any]] = {}
        self.state = [model.state]
        if optimizer is None:
            return
        optimizer.init(model.trainable_parameters())
        self.state.append(optimizer.state)
        self._add = mx.compile(_added)
        self._update = mx.compile(self._updated, self.state, self.state)

    def follow(self, ladder: Ladder, saving: Saving) -> None:
        self.ladder, self.saving = ladder, saving
        self.compiled = {key: f for key, f in self.compiled.items() if key == (ladder.top, saving)}

    def peak_memory(self) -> int:
        """The trials have reset MLX's count."""
        return max(mx.get_peak_memory(), self.peak_of_trials)

    def train(self, data: Dataset, rows: list[int], seed: object, updates: bool) -> Totals:
        """Takes the gradient of these rows, and with `updates` applies all that were taken."""
        # Random numbers follow from the seed alone, so a resumed run needs no saved random state.
        mx.random.seed(hashed(seed, self.ranks.rank))
        parts = self.ladder.split(rows_of(data, self._share(rows), self.way))
        batches = [batch_of(data, *part, seed) for part in parts]
        if updates and self.sums is None and len(batches) == self.ranks.size == 1:
            result, gradient = self.gradient(batches[0], self.saving)
            mx.async_eval(result)  # the device starts, and the phases are those of a trial
            self._update(gradient)
            del gradient  # or its memory could not be reused
            mx.eval(self.state)
            return self._totals(batches, [result])

        self.sums, results = self.sums or self._zeros(), []
        for batch in batches:
            results.append(self._accumulate(batch, self.saving))
            mx.async_eval(results[-1])
            mx.eval(self.sums)
        totals = self._totals(batches, results)
        self.counted += totals.counted
        if updates:
            self._update(self.sums, mx.array(self.ranks.size / (self.counted or math.inf)))
            self.sums, self.counted = None, 0.0
            mx.eval(self.state)
        return totals

    def evaluate(self, data: Dataset, rows: list[int]) -> Totals:
        mine = rows_of(data, self._share(rows), Way.PADDED)
        parts = by_length(mine, self.ladder.most, self.way, self.device)
        batches, results = [batch_of(data, *part) for part in parts], []
        for batch in batches:
            results.append(self._loss(batch, self.saving))
            mx.eval(results[-1])
        return self._totals(batches, results)

    def gradient(self, batch: Batch, saving: Saving) -> tuple[Any, Any]:
        """The mean and the count, and the mean's gradient."""
        if not self.model.training:
            self.model.train()
        key, arrays = (
            (batch.shape, saving),
            (batch.tokens, batch.counted, batch.keys, *batch.indices),
        )
        if self.way is Way.ALONE:  # each length is another shape
            return self._gradient(*key, *arrays)
        if key not in self.compiled:
            state = [self.model.state, mx.random.state]
            self.compiled[key] = mx.compile(partial(self._gradient, *key), state, state)
        return self.compiled[key](*arrays)  # type: ignore[no-any-return]

    # A trial gives what to evaluate in each phase of some work, and changes nothing.

    def trial(self, shape: Shape, saving: Saving, adds_up: bool) -> Iterator[Any]:
        """The forward pass, and the backward pass."""
        if not adds_up:
            yield from self.gradient(blank_batch(shape), saving)
            return
        self.sums = self._zeros()
        mx.eval(self.sums)
        yield self._accumulate(blank_batch(shape), saving)
        yield self.sums
        self.sums = None

    def trial_of_update(self, adds_up: bool) -> Iterator[Any]:
        """One that is skipped."""
        skipped, parameters = self.optimizer.skipped, self.model.trainable_parameters()
        gradient = self._zeros() if adds_up else tree_map(lambda p: p * math.nan, parameters)
        mx.eval(gradient, self.state)
        self._update(gradient, *[mx.array(math.nan)] * adds_up)
        del gradient, parameters
        yield self.state
        self.optimizer.state["skipped"] = skipped

    def trial_of_evaluation(self, shape: Shape, saving: Saving) -> Iterator[Any]:
        yield self._loss(blank_batch(shape), saving)

    def _share(self, rows: list[int]) -> list[int]:
        return rows[self.ranks.rank :: self.ranks.size]

    def _objective(self, shape: Shape, saving: Saving) -> Objective:
        if self.objective is not _loss.next_token:
            return self.objective
        return partial(self.objective, chunked=saving.chunked, most=shape.counted)

    def _loss(self, batch: Batch, saving: Saving) -> Any:
        if self.model.training:
            self.model.eval()
        objective = self._objective(batch.shape, saving)
        return _in_one_array(*objective(self.model, batch.tokens, batch.counted))

    def _gradient(self, shape: Shape, saving: Saving, *arrays: mx.array) -> tuple[Any, Any]:
        tokens, counted, keys, *indices = arrays
        parameters = self.model.trainable_parameters()
        function = value_and_grad(self.model, self._objective(shape, saving))
        try:
            with (
                recomputing(self.layers[: saving.layers]),
                rows_apart(shape, *indices),
                dropping_by_token(self.dropouts, keys),
            ):
                result, gradient = function(self.model, tokens, counted)
            return _in_one_array(*result), gradient
        finally:
            self.model.update(parameters)  # in place of the transform's tracers

    def _zeros(self) -> Any:
        return tree_map(lambda a: mx.zeros(a.shape, mx.float32), self.model.trainable_parameters())

    def _accumulate(self, batch: Batch, saving: Saving) -> Any:
        result, gradient = self.gradient(batch, saving)
        self.sums = self._add(self.sums, gradient, result[1])
        return result

    def _updated(self, gradient: Any, factor: mx.array | None = None) -> None:
        """With a factor, it is this rank's sum."""
        if factor is not None:
            means = average_gradients(gradient, self.ranks.group)
            gradient = tree_map(lambda mean: mean * factor, means)
        self.optimizer.update(self.model, gradient)

    def _totals(self, batches: list[Batch], results: list[Any]) -> Totals:
        pairs: list[Any] = [result.tolist() for result in results]
        loss, counted = sum(mean * n for mean, n in pairs if n), sum(n for _, n in pairs)
        sizes = sum(b.real for b in batches), sum(b.shape.positions for b in batches)
        return Totals(*self.ranks.sum(loss, counted, *sizes))


def _in_one_array(mean: mx.array, count: mx.array) -> mx.array:
    """That is a copy. The mean itself may keep the logits alive."""
    return mx.stack([mx.array(number, mx.float32) for number in (mean, count)])


def _added(sums: Any, gradient: Any, count: mx.array) -> Any:
    return tree_map(lambda total, g: total + count * g.astype(mx.float32), sums, gradient)


def _with_a_backward_pass(model: Module) -> list[Module]:
    """Those of its layers."""
    layers = list(model.layers)
    counts = [len(tree_flatten(each.trainable_parameters())) for each in (model, *layers)]
    has_others = counts[0] > sum(counts[1:])  # which may come before the layers
    return layers[0 if has_others else next((i for i, n in enumerate(counts[1:]) if n), 0) :]
