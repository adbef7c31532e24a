"""What a chunked loss holds beside its inputs and its results."""

import mlx.core as mx
import pytest
from mlx.utils import tree_flatten

import mlx_axpby as ax
from memory import peak_bytes_of

pytestmark = pytest.mark.large

CHUNK, WIDTH, CLASSES = 32, 4, 4096
CHUNK_BYTES = CHUNK * CLASSES * 4


def evaluated_inside(h, w, _):
    losses = ax.entropy(h @ w, chunked=CHUNK)
    mx.eval(losses)
    return losses.sum()


LOSSES = {
    "mean": lambda h, w, t: ax.cross_entropy(h @ w, t, reduction="mean", chunked=CHUNK),
    "late cotangent": lambda h, w, t: ax.logprobs(h @ w, t, chunked=CHUNK).std(),
    "soft cap": lambda h, w, t: ax.logprobs(3 * mx.tanh(h @ w / 3), t, chunked=CHUNK).sum(),
    "shifted": lambda h, w, t: ax.logprobs((h @ w)[:, :-1], t[:, 1:], chunked=CHUNK).sum(),
    "teacher": lambda h, w, t: ax.js_div(h @ w, h[..., :2] @ w[:2], chunked=CHUNK).sum(),
}


def extra_bytes(step, chunks, classes=CLASSES):
    rows = (2, chunks * CHUNK // 2)
    inputs = (
        mx.random.normal((*rows, WIDTH)),
        mx.random.normal((WIDTH, classes)),
        mx.ones(rows, mx.int32),
    )
    mx.eval(inputs)
    results = step(*inputs)
    mx.eval(results)
    return peak_bytes_of(lambda: step(*inputs)) - sum(a.nbytes for _, a in tree_flatten(results))


@pytest.mark.parametrize("transform", [mx.compile, lambda f: f], ids=["compiled", "plain"])
@pytest.mark.parametrize("trained", [0, (0, 1)], ids=["frozen", "trained"])
@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_32_chunks_take_a_quarter_of_the_logits(backend, loss, trained, transform):
    assert extra_bytes(transform(mx.value_and_grad(loss, trained)), 32) < 8 * CHUNK_BYTES


@pytest.mark.parametrize("transform", [mx.compile, lambda f: f], ids=["compiled", "plain"])
@pytest.mark.parametrize("loss", ["mean", "late cotangent"])
def test_ten_times_the_tokens_take_no_more(backend, loss, transform):
    step = transform(mx.value_and_grad(LOSSES[loss], (0, 1)))
    assert extra_bytes(step, 320) < extra_bytes(step, 32) + CHUNK_BYTES


@pytest.mark.parametrize(
    "head",
    [
        lambda h, w: h @ w + w[0],
        lambda h, w: mx.addmm(w[0], h, w),
        lambda h, w: h @ w * w[0, 0],
    ],
    ids=["bias", "addmm", "gain"],
)
def test_a_trained_operand_that_all_rows_share(backend, head):
    step = mx.value_and_grad(lambda h, w, t: ax.logprobs(head(h, w), t, chunked=CHUNK).sum(), 1)
    assert extra_bytes(step, 32) < 8 * CHUNK_BYTES


@pytest.mark.shortcuts
def test_an_evaluation_inside_a_transform_keeps_no_chunk(backend):
    assert extra_bytes(mx.value_and_grad(evaluated_inside), 32) < 8 * CHUNK_BYTES


def test_a_view_of_a_teachers_logits_is_not_copied(backend):
    teacher = mx.random.normal((2, 16 * CHUNK + 1, CLASSES))[:, 1:]
    mx.eval(teacher)
    step = mx.value_and_grad(lambda h, w, _: ax.kl_div(h @ w, teacher, chunked=CHUNK - 1).sum())
    assert extra_bytes(step, 32) < 8 * CHUNK_BYTES


@pytest.mark.parametrize("transform", [mx.compile, lambda f: f], ids=["compiled", "plain"])
@pytest.mark.parametrize("passes", [lambda f: f, mx.value_and_grad], ids=["forward", "both"])
def test_a_sum_of_losses_takes_the_memory_of_one(backend, passes, transform):
    def of_each_sequence(h, w, t):
        pairs = zip(mx.split(h, 16, 1), mx.split(t, 16, 1), strict=True)
        return sum(LOSSES["mean"](rows, w, targets) for rows, targets in pairs)

    # The chunks are wide, so that one outweighs the small arrays of all the losses.
    one, each = (
        extra_bytes(transform(passes(loss)), 64, 8 * CLASSES)
        for loss in (LOSSES["mean"], of_each_sequence)
    )
    assert each < one + 0.5 * 8 * CHUNK_BYTES
