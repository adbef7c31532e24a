"""The compiled work of a step: the gradient of a micro-batch, the sum of several, and the update.

An update's gradient is that of the mean loss over all its counted tokens. So each micro-batch's
gradient is weighted by its count, on every rank, and the sum is float32.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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

    #: Of the "loss", and of whatever else the objective reports the mean of.
    sums: dict[str, float]
    #: Of those sums: targets, or pairs.
    terms: float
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
        self.terms = 0.0
        self.compiled: dict[tuple[Any, ...], Callable[..., Any]] = {}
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
        batches = self._for_training(data, rows, seed)
        results: list[Any] = []
        ready = self._with_inputs(data, batches, results)
        if updates and self.sums is None and len(batches) == self.ranks.size == 1:
            result, gradient = self.gradient(next(ready), self.saving)
            mx.async_eval(result)  # the device starts, and the phases are those of a trial
            self._update(gradient)
            del gradient  # or its memory could not be reused
            mx.eval(self.state)
            return self._totals(batches, [result])

        self.sums = self.sums or self._zeros()
        for batch in ready:
            results.append(self._accumulate(batch, self.saving))
            mx.async_eval(results[-1])
            mx.eval(self.sums)
        totals = self._totals(batches, results)
        self.terms += totals.terms
        if updates:
            self._update(self.sums, mx.array(self.ranks.size / (self.terms or math.inf)))
            self.sums, self.terms = None, 0.0
            mx.eval(self.state)
        return totals

    def evaluate(self, data: Dataset, rows: list[int]) -> Totals:
        batches, results = self._for_evaluation(data, rows), []
        for batch in batches:
            results.append(self._loss(batch, self.saving))
            mx.eval(results[-1])
        return self._totals(batches, results)

    def gradient(self, batch: Batch, saving: Saving) -> tuple[Any, Any]:
        """The objective's results in one array, and the mean's gradient."""
        self._set_mode(trains=True)
        key = batch.shape, saving
        inputs = batch.tokens, batch.counted, *batch.inputs
        function = self._compiled(key, partial(self._gradient, *key))
        return function(inputs, batch.keys, *batch.indices)  # type: ignore[no-any-return]

    def work(self, shape: Shape) -> Any:
        """What a micro-batch of this shape takes the time of."""
        return self.gradient(self._blank(shape), self.saving)

    # A trial gives what to evaluate in each phase of some work, and changes nothing.

    def trial(self, shape: Shape, saving: Saving, adds_up: bool) -> Iterator[Any]:
        """The forward pass, and the backward pass."""
        if not adds_up:
            yield from self.gradient(self._blank(shape), saving)
            return
        self.sums = self._zeros()
        mx.eval(self.sums)
        yield self._accumulate(self._blank(shape), saving)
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
        yield self._loss(self._blank(shape), saving)

    def _for_training(self, data: Dataset, rows: list[int], seed: object = 0) -> list[Batch]:
        mine = rows_of(data, rows[self.ranks.rank :: self.ranks.size], self.way)
        return [batch_of(data, *part, seed) for part in self.ladder.split(mine)]

    def _for_evaluation(self, data: Dataset, rows: list[int]) -> list[Batch]:
        mine = rows_of(data, rows[self.ranks.rank :: self.ranks.size], Way.PADDED)
        parts = by_length(mine, self.ladder.most, self.way, self.device)
        return [batch_of(data, *part) for part in parts]

    def _with_inputs(
        self, data: Dataset, batches: list[Batch], results: list[Any]
    ) -> Iterator[Batch]:
        """Each is asked for once `results` has those of the batches before it."""
        return iter(batches)

    def _blank(self, shape: Shape) -> Batch:
        return blank_batch(shape)

    def _set_mode(self, trains: bool) -> None:
        if self.model.training != trains:
            self.model.train(trains)

    def _compiled(self, key: tuple[Any, ...], function: Callable[..., Any]) -> Callable[..., Any]:
        if self.way is Way.ALONE:  # each length is another shape
            return function
        if key not in self.compiled:
            state = [self.model.state, mx.random.state]
            self.compiled[key] = mx.compile(function, state, state)
        return self.compiled[key]

    @contextmanager
    def _batching(self, shape: Shape, keys: mx.array, *indices: mx.array) -> Iterator[None]:
        with rows_apart(shape, *indices), dropping_by_token(self.dropouts, keys):
            yield

    def _objective(self, shape: Shape, saving: Saving) -> Objective:
        if self.objective is not _loss.next_token:
            return self.objective
        return partial(self.objective, chunked=saving.chunked, most=shape.counted)

    def _loss(self, batch: Batch, saving: Saving) -> Any:
        self._set_mode(trains=False)
        objective = self._objective(batch.shape, saving)
        return _in_one_array(*objective(self.model, batch.tokens, batch.counted))

    def _gradient(self, shape: Shape, saving: Saving, inputs: Any, *of_batching: Any) -> Any:
        parameters = self.model.trainable_parameters()
        function = value_and_grad(self.model, self._objective(shape, saving))
        try:
            with recomputing(self.layers[: saving.layers]), self._batching(shape, *of_batching):
                result, gradient = function(self.model, *inputs)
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
        return self._over_ranks(batches, counted, counted, {"loss": loss})

    def _over_ranks(
        self, batches: list[Batch], terms: float, counted: float, sums: dict[str, float]
    ) -> Totals:
        sizes = sum(b.real for b in batches), sum(b.shape.positions for b in batches)
        terms, counted, tokens, positions, *each = self.ranks.sum(
            terms, counted, *sizes, *sums.values()
        )
        return Totals(dict(zip(sums, each, strict=True)), terms, counted, tokens, positions)


def _in_one_array(*results: mx.array) -> mx.array:
    """The mean, the count and any others. That is a copy: the mean may keep the logits alive."""
    return mx.concatenate([mx.array(each, mx.float32).flatten() for each in results])


def _added(sums: Any, gradient: Any, count: mx.array) -> Any:
    return tree_map(lambda total, g: total + count * g.astype(mx.float32), sums, gradient)


def _with_a_backward_pass(model: Module) -> list[Module]:
    """Those of its layers."""
    layers = list(model.layers)
    counts = [len(tree_flatten(each.trainable_parameters())) for each in (model, *layers)]
    has_others = counts[0] > sum(counts[1:])  # which may come before the layers
    return layers[0 if has_others else next((i for i, n in enumerate(counts[1:]) if n), 0) :]
