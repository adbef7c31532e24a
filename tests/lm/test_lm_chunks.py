"""`ax.lm.loss` in chunks, over the heads that mlx-lm builds."""

from functools import partial

import mlx.core as mx
import mlx.nn as nn
import pytest
from mlx.utils import tree_flatten

import mlx_axpby as ax
from families.loss.heads import PASSES, assert_close, primitives
from mlx_axpby.lm._loss import between, in_mlx_ops, next_token

pytest.importorskip("mlx_lm")

from mlx_lm.tuner import dora, lora

WIDTH, CLASSES = 32, 64
BATCH = mx.random.randint(0, CLASSES, (3, 8), key=mx.random.key(0))
LENGTHS = mx.array([[0, 8], [7, 2], [2, 5]])
mx.eval(BATCH)


def linear(bias=False):
    return nn.Linear(WIDTH, CLASSES, bias=bias)


def embedding():
    return nn.Embedding(CLASSES, WIDTH)


HEADS = {
    "linear": linear,
    "bias": lambda: linear(True),
    "quantized": lambda: linear(True).to_quantized(32, 4),
    "lora": lambda: lora.LoRALinear.from_base(linear().freeze()),
    "lora on quantized": lambda: lora.LoRALinear.from_base(linear().to_quantized(32, 4)),
    "dora": lambda: dora.DoRALinear.from_base(linear(True).freeze()),
    "dora on quantized": lambda: dora.DoRALinear.from_base(linear().to_quantized(32, 4)),
    "tied": embedding,
    "tied and quantized": lambda: embedding().to_quantized(32, 4),
    "tied with lora": lambda: lora.LoRAEmbedding.from_base(embedding().freeze()),
    "tied with dora": lambda: dora.DoRAEmbedding.from_base(embedding().freeze()),
}


class Model(nn.Module):
    def __init__(self, head):
        super().__init__()
        mx.random.seed(0)
        self.body, self.head = nn.Linear(WIDTH, WIDTH), head()
        if "lora_b" in self.head:
            self.head.lora_b = 0.01 * mx.random.normal(self.head.lora_b.shape)
        if not hasattr(self.head, "as_linear"):
            self.table = embedding()

    def __call__(self, tokens):
        hidden = self.body(self.get("table", self.head)(tokens))
        return getattr(self.head, "as_linear", self.head)(hidden)


def with_lengths(objective):
    return lambda model, batch, lengths: objective(model, batch, between(lengths, batch.shape[1]))


def results(model, loss):
    (mean, _), gradients = nn.value_and_grad(model, loss)(model, BATCH, LENGTHS)
    return [mean, *(a for _, a in tree_flatten(gradients))]


def compare(model, loss=ax.lm.loss):
    """Returns the number of chunks."""
    expected = results(model, with_lengths(in_mlx_ops))
    mx.eval(expected)
    ax.patch(model, unmeasured=True)
    found = results(model, loss)
    chunks = primitives(*found)["After"]
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours, theirs, 2e-5)
    return chunks


@pytest.fixture
def small_chunks(set_limits):
    set_limits(chunk_bytes=1, min_chunk_rows=4)


@pytest.mark.parametrize("head", HEADS)
def test_each_head_is_chunked(backend, head):
    assert compare(Model(HEADS[head]), with_lengths(partial(next_token, chunked=4))) == 6 * PASSES


def test_large_logits_are_chunked(backend, small_chunks):
    assert compare(Model(HEADS["quantized"])) == 6 * PASSES


def test_a_short_batch_is_not(backend):
    assert compare(Model(HEADS["quantized"])) == 0


def test_a_head_that_cannot_be_chunked_is_taken_whole(backend, small_chunks):
    class Running(Model):
        def __call__(self, tokens):
            return super().__call__(tokens).cumsum(1)

    assert compare(Running(HEADS["quantized"])) == 0


def test_large_logits_that_cannot_be_chunked_are_reported_once():
    def model(tokens):
        return mx.cummax(mx.ones((*tokens.shape, 2)) @ mx.ones((2, 1 << 22)), 1)

    with pytest.warns(RuntimeWarning, match=r"^\[lm.loss\] CumMax prevents chunking") as said:
        means = [ax.lm.loss(model, BATCH, LENGTHS)[0] for _ in range(3)]
    assert ([warning.filename for warning in said], means[0].shape) == ([__file__], ())


def test_logits_of_the_wrong_shape_are_still_refused(small_chunks):
    with pytest.raises(ValueError, match=r"^\[cross_entropy\] targets"):
        ax.lm.loss(lambda tokens: Model(linear)(tokens)[:, 1:], BATCH, LENGTHS)
