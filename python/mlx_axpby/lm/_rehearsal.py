"""Runs what a training run will run, before it starts, so that no kernel of ours can end it.

A GPU kernel is compiled at its first use, for its dtypes, layouts and plan. Widths and layouts are
the model's, so the model itself is run, on a short batch. Plans that follow the number of tokens
are reached by running the few ops that have them on longer and longer inputs.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.nn.layers.embedding import Embedding
from mlx.nn.utils import value_and_grad
from mlx.utils import tree_flatten

from mlx_axpby import _ext
from mlx_axpby._attention import scaled_dot_product_attention
from mlx_axpby._info import on_gpu
from mlx_axpby._joined import Mixers, mixing_by
from mlx_axpby._patch.swap import swaps_of
from mlx_axpby._patch.trial import headline
from mlx_axpby.lm._loss import Objective

SHORTEST = 32
#: Of the hidden states of the model that stands in for the real one. Its matmul costs little.
NARROW = 8


def failure_of(work: Callable[[], object]) -> str | None:
    """What went wrong in a kernel of ours while the result of `work` was evaluated, or None."""
    if _ext._gpu() is None or (mx.is_available(mx.gpu) and not on_gpu()):
        return None  # the CPU's kernels were compiled with the package
    return or_failure(lambda: mx.eval(work()))


def or_failure(work: Callable[[], str | None], wording: Callable[[str], str] = str) -> str | None:
    """What `work` returns, or else what went wrong in a kernel of ours."""
    try:
        return work()
    except RuntimeError as error:
        if not str(error).startswith("[mlx_axpby]"):
            raise
        return wording(headline(error))


@dataclass(frozen=True)
class Rehearsal:
    """Each method's result is for `failure_of`. None changes the model."""

    model: Module
    #: The most positions of a micro-batch, and of a row.
    positions: int
    longest: int
    trains: bool

    def step(self, loss: Objective) -> Any:
        """The loss of a short batch, and its gradients if the run trains."""
        mx.random.seed(0)  # an evaluation that failed may have spoilt the state
        mx.eval(self.model.state)  # an evaluation that fails leaves its other arrays unusable
        parameters = self.model.trainable_parameters()
        function = value_and_grad(self.model, loss) if self.trains else loss
        try:
            return function(self.model, *self._batch(min(SHORTEST, self.longest)))
        finally:
            self.model.update(parameters)

    def layers(self, loss: Objective) -> Any:
        """A step, and at each length the gradients of the weights that are summed over tokens."""
        trained = {
            (
                type(layer),
                *((a.shape, a.dtype) for a in layer.trainable_parameters().values()),
            ): layer
            for layer in self.model.modules()
            if {swap.kind for swap in swaps_of(layer)} & {"norm", "embedding"}
            and len(layer.modules()) == 1
            and "weight" in layer.trainable_parameters()
        }
        for layer in trained.values() if self.trains else ():
            for length in self._lengths(self.positions):
                mx.eval(self._gradient(layer, length))
        self._attend()
        return self.step(loss)

    def losses(self, loss: Objective) -> Any:
        """A step, and at each length the loss of logits that are like the model's."""
        classes, dtype = self.logits()
        head = mx.zeros((NARROW, classes), dtype)

        def of_hidden(hidden: mx.array, length: int) -> mx.array:
            return loss(lambda _: hidden @ head, *self._batch(length))[0]

        function = mx.value_and_grad(of_hidden) if self.trains else of_hidden
        for length in self._lengths(self.positions):
            mx.eval(function(mx.zeros((1, length, NARROW), dtype), length))
        return self.step(loss)

    def update(self, loss: Objective, optimizer: Any) -> Any:
        """An update by an optimizer that is then thrown away."""
        return optimizer.apply_gradients(self.step(loss)[1], self.model), optimizer.state

    def logits(self) -> tuple[int, mx.Dtype]:
        """The number of classes, and the dtype."""
        forward = Rehearsal(self.model, 1, 1, trains=False)
        logits = forward.step(lambda model, batch, _: model(batch))
        return logits.shape[-1], logits.dtype

    def parameter_dtypes(self) -> list[mx.Dtype]:
        named: Any = tree_flatten(self.model.trainable_parameters())
        return list(dict.fromkeys(a.dtype for _, a in named))

    def _attend(self) -> None:
        """Each kind of attention that the model has at each length, if it goes by our kernels."""
        calls = {}

        class Recording(Mixers):
            def attend(self, q: mx.array, k: mx.array, v: mx.array, **options: Any) -> mx.array:
                sizes = tuple((a.shape[1], a.shape[3], a.dtype) for a in (q, k, v))
                calls[sizes, options.get("window_size"), options.get("softcap")] = options
                return mx.zeros((*q.shape[:3], v.shape[3]), q.dtype)

        with mixing_by(Recording()):
            self.model(self._batch(self.longest)[0])
        for ((sizes, *_), options), length in product(calls.items(), self._lengths(self.longest)):
            qkv = [mx.zeros((1, length, h, d), dtype).swapaxes(1, 2) for h, d, dtype in sizes]
            attend = partial(scaled_dot_product_attention, **options)
            (result,), gradients = mx.vjp(attend, qkv, [attend(*qkv)])
            if not any(
                name == "ScaledDotProductAttention" for *_, name, _ in _ext._graph_of(result)
            ):
                mx.eval(gradients if self.trains else result)

    def _lengths(self, most: int) -> Iterator[int]:
        length = SHORTEST
        while length < most:
            yield length
            length *= 2
        yield most

    def _batch(self, length: int) -> tuple[mx.array, mx.array]:
        return mx.zeros((1, length + 1), mx.int32), mx.ones((1, length + 1), mx.bool_)

    def _gradient(self, layer: Module, length: int) -> Any:
        parameters, weight = layer.trainable_parameters(), layer["weight"]
        if isinstance(layer, Embedding):
            x = mx.zeros((1, length), mx.int32)
        else:
            x = mx.zeros((1, length, weight.shape[-1]), weight.dtype)
        try:
            return value_and_grad(layer, lambda: mx.square(layer(x)).sum())()
        finally:
            layer.update(parameters)
