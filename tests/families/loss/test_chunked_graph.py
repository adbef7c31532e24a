"""The graph that `chunked=` builds: its products, its size, and how it is transformed."""

import time

import mlx.core as mx
import pytest

import mlx_axpby as ax
from families.loss.heads import assert_close, dense, parameters, primitives, targets_for

CHUNKS = 6  # of four rows


def loss_of(h, w, chunked=4, **options):
    logits = dense({"h": h, "w": w})
    return ax.cross_entropy(logits, targets_for(logits), chunked=chunked, **options)


def arguments():
    p = parameters()
    return p["h"], p["w"]


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize(
    ("objective", "trained", "products"),
    [(mx.mean, 0, 2), (mx.mean, (0, 1), 3), (mx.std, 0, 2), (mx.std, (0, 1), 4)],
)
@pytest.mark.shortcuts
def test_only_a_trained_head_with_a_late_cotangent_is_computed_twice(
    objective, trained, products, smoothing
):
    step = mx.value_and_grad(lambda *x: objective(loss_of(*x, label_smoothing=smoothing)), trained)
    assert primitives(step(*arguments()))["Matmul"] == products * CHUNKS


def test_the_graph_grows_as_the_chunks_do():
    def size(rows):
        step = mx.value_and_grad(lambda h, w: loss_of(h, w).std(), (0, 1))
        return primitives(step(mx.ones((rows, 8)), mx.ones((16, 8)))).total()

    assert size(400) - size(200) == 5 * (size(80) - size(40)) < 50 * 30


@pytest.mark.large
@pytest.mark.parametrize("transform", [mx.compile, lambda f: f], ids=["compiled", "plain"])
def test_very_many_chunks(transform):
    h, w = mx.random.normal((2, 3000, 4), key=mx.random.key(0))

    def step(rows):
        return mx.value_and_grad(lambda h, w: loss_of(h, w, rows).std(), (0, 1))

    value, gradients = transform(step(1))(h, w[:8])
    expected, slopes = step(False)(h, w[:8])
    for found, right in zip([value, *gradients], [expected, *slopes], strict=True):
        assert_close(found, right, 1e-4)


@pytest.mark.parametrize(
    ("rows", "trained", "chunks"),
    [(64, 0, 0), (65, 0, 2), (640, 0, 10), (256, (0, 1), 1), (640, (0, 1), 5)],
)
@pytest.mark.shortcuts
def test_automatic_chunks_are_no_smaller_than_the_sums(set_limits, rows, trained, chunks):
    """A chunk of 64 rows, and a weight as large as 128."""
    set_limits(chunk_bytes=64 * 256 * 4, min_chunk_rows=1)
    step = mx.value_and_grad(lambda h, w: loss_of(h, w, True).mean(), trained)
    assert primitives(step(mx.ones((rows, 128)), mx.ones((256, 128))))["After"] == chunks


def two_losses(h, w, chunked):
    """Each one's cotangent is the other."""
    return loss_of(h, w, chunked).mean() * loss_of(2 * h, w, chunked).mean()


def evaluated_inside(h, w, chunked):
    losses = loss_of(h, w, chunked)
    mx.eval(losses)
    return losses.sum()


def checkpointed(h, w, chunked):
    return mx.checkpoint(lambda *x: loss_of(*x, chunked))(h, w).std()


def on_another_stream(h, w, chunked):
    return loss_of(h, w, chunked, stream=mx.new_stream(mx.cpu)).std()


@pytest.mark.parametrize("trained", [(0,), (0, 1)])
@pytest.mark.parametrize("f", [two_losses, evaluated_inside, checkpointed, on_another_stream])
def test_gradients_of_other_graphs(backend, f, trained):
    def results(chunked):
        value, slopes = mx.value_and_grad(lambda *x: f(*x, chunked), trained)(*arguments())
        mx.eval(value)  # before the gradients that come from the same pass
        return [value, *([slopes] if len(trained) == 1 else slopes)]

    for found, expected in zip(results(4), results(False), strict=True):
        assert_close(found, expected)


@pytest.mark.parametrize("out_axis", [0, 1])
def test_vmap_over_the_cotangent_alone(backend, out_axis):
    def results(chunked):
        def pull_back(cotangent):
            (value,), slopes = mx.vjp(lambda *x: loss_of(*x, chunked), arguments(), [cotangent])
            return value, *slopes

        return mx.vmap(pull_back, 0, (out_axis, 0, 0))(parameters()["whole"][..., :2].T.mT)

    for found, expected in zip(results(4), results(False), strict=True):
        assert_close(found, expected)


@pytest.mark.parametrize(("width", "copies"), [(4, 0), (3, 3)])
def test_a_chunk_that_starts_off_16_bytes_is_copied(width, copies):
    """MLX's matmul on CUDA can fail on it."""
    hidden, weight = mx.random.normal((5, width)), mx.random.normal((width, 7))
    mx.eval(hidden, weight)
    assert primitives(ax.entropy(hidden @ weight, chunked=1))["Multiply"] == copies


def test_shapeless_compilation_is_refused(backend):
    with pytest.raises(ValueError, match=r"^\[entropy\] .* chunked: shapeless compilation is in"):
        mx.compile(lambda h, w: ax.entropy(h @ w.T, chunked=4), shapeless=True)(*arguments())
    of_logits = mx.compile(lambda x: ax.entropy(x, chunked=4), shapeless=True)
    for logits in arguments():
        assert_close(of_logits(logits), ax.entropy(logits))


@pytest.mark.parametrize("wanted", ["value", "gradients", "first gradient"])
@pytest.mark.parametrize("chunks", [1.5, 3, 7])
def test_a_result_that_nothing_reads_outlives_its_kernel(backend, chunks, wanted):
    """A back end that does not wait would free it while it is written. The emulator sees that."""
    h, w = mx.random.normal((int(4 * chunks), 8)), mx.random.normal((16, 8))

    def results(rows):
        step = mx.value_and_grad(lambda h, w: loss_of(h, w, rows, reduction="mean"), (0, 1))
        value, gradients = step(h, w)
        return {"value": [value], "gradients": gradients, "first gradient": gradients[:1]}[wanted]

    chunked = results(4)
    mx.eval(chunked)
    for found, expected in zip(chunked, results(False), strict=True):
        assert_close(found, expected, 1e-5)


@pytest.mark.parametrize("shape", [(16,), (1, 1, 16), (2, 1, 16)], ids=str)
@pytest.mark.parametrize("view", [lambda a: a, lambda a: a[:, 1:]], ids=["whole", "shifted"])
def test_a_lazy_bias_that_rows_share(backend, shape, view):
    h, w = mx.random.normal((2, 13, 8)), mx.random.normal((8, 16))

    def loss(h, rows):
        banned = mx.zeros(shape).at[..., mx.array([3, 5])].add(-1e4)
        return ax.entropy(view(h @ w + banned), chunked=rows).sum()

    found, expected = (mx.value_and_grad(loss)(h, rows) for rows in [4, False])
    assert primitives(*found)["After"] >= 6
    for a, b in zip(found, expected, strict=True):
        assert_close(a, b, 1e-5)


def test_the_gradient_of_many_losses_is_built_in_linear_time():
    """Each cotangent depends on every loss. Four times as many took 20 times as long."""

    def seconds(count):
        def objective(h):
            return mx.square(sum(ax.entropy(h @ w, chunked=2).sum() for _ in range(count)))

        start = time.thread_time()
        mx.grad(objective)(h)
        return time.thread_time() - start

    h, w = mx.ones((4, 2)), mx.ones((2, 3))
    assert seconds(400) < 10 * min(seconds(100), seconds(100))
