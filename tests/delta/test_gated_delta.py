"""`gated_delta_update`, beside a loop over tokens in float64."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import to_numpy
from memory import peak_bytes_of
from mlx_axpby import _ext
from mlx_axpby._convolution import MOST_TAPS, convolve
from mlx_axpby._delta import chunks


def loop(q, k, v, gamma, beta, initial_state, mask=None):
    q, k = (mx.repeat(a, v.shape[2] // a.shape[2], 2) for a in (q, k))
    gamma = gamma if gamma.ndim == 4 else gamma[..., None]
    state, outputs = initial_state, []
    for t in range(q.shape[1]):
        key, decayed = k[:, t, :, None], state * gamma[:, t, :, None]
        error = v[:, t] - (decayed * key).sum(-1)
        written = decayed + (beta[:, t, :, None] * error)[..., None] * key
        kept = mx.array(True) if mask is None else mask[:, t, None, None]
        state = mx.where(kept[..., None], written, state)
        outputs.append(mx.where(kept, (state * q[:, t, :, None]).sum(-1), 0))
    return mx.stack(outputs, 1), state


def make(length=70, dtype=mx.float32, heads=(2, 4), by_channel=False, rows=2, sizes=(8, 6), **more):
    rng = np.random.default_rng(0)
    q, k = rng.normal(size=(2, rows, length, heads[0], sizes[0]))
    k = k[:, :1].repeat(length, 1) if more.get("repeats") else k
    gates = (rows, length, heads[1], *sizes[:by_channel])
    arrays = {
        "q": q,
        "k": k / np.linalg.norm(k, axis=-1, keepdims=True),
        "v": rng.normal(size=(rows, length, heads[1], sizes[1])),
        "gamma": rng.choice(more["gates"], gates)
        if "gates" in more
        else rng.uniform(0.8, 1, gates),
        "beta": rng.uniform(*more.get("beta", (0, 1)), gates[:3]),
        "initial_state": rng.normal(size=(rows, heads[1], *sizes[::-1])),
    }
    arrays = {name: mx.array(a.astype(np.float32)) for name, a in arrays.items()}
    arrays |= {name: arrays[name].astype(dtype) for name in "qkv"}
    mx.eval(arrays)
    return arrays, (mx.array(rng.random((rows, length)) < 0.7) if more.get("mask") else None)


def both_passes(function, arrays, mask):
    def project(arrays):
        results = function(**arrays, mask=mask)
        directions = (np.random.default_rng(1).integers(-8, 9, a.shape) / 8 for a in results)
        terms = [
            (a * mx.array(d).astype(a.dtype)).sum()
            for a, d in zip(results, directions, strict=True)
        ]
        return sum(terms), results

    (_, (outputs, state)), gradients = mx.value_and_grad(project)(arrays)
    return {"outputs": outputs, "state": state, **gradients}


def errors(arrays, mask, function=ax.gated_delta_update):
    """Each is a share of the norm."""
    found = both_passes(function, arrays, mask)
    mx.eval(found)
    with mx.stream(mx.cpu):
        wide = {name: a.astype(mx.float64) for name, a in arrays.items()}
        expected = {name: to_numpy(a) for name, a in both_passes(loop, wide, mask).items()}
    dtypes = {"outputs": arrays["v"].dtype, "state": mx.float32} | {
        k: a.dtype for k, a in arrays.items()
    }
    assert {k: (a.dtype, a.shape) for k, a in found.items()} == {
        k: (dtypes[k], a.shape) for k, a in expected.items()
    }
    norm = np.linalg.norm
    return {k: norm(to_numpy(found[k]) - a) / max(norm(a), 1e-30) for k, a in expected.items()}


def assert_exact(arrays, mask, function=ax.gated_delta_update, epsilons=16):
    """A GPU may multiply float32 with 10 bits of each mantissa."""
    dtype = arrays["q"].dtype
    floor = epsilons * 3e-4 if mx.default_device() == mx.gpu else 0
    allowed = max((1 if dtype.size == 2 else epsilons) * mx.finfo(dtype).eps, floor)
    assert {k: e for k, e in errors(arrays, mask, function).items() if not e <= allowed} == {}


@pytest.fixture
def small_segments(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK", 8)
    monkeypatch.setattr(chunks, "block_bytes", lambda: 16 * 256 * chunks.SHARE_OF_BLOCK)


EACH_GATING = pytest.mark.parametrize("by_channel", [False, True])


@EACH_GATING
@pytest.mark.parametrize("length", [1, 2, 3, 63, 64, 65, 129])
def test_lengths_around_the_chunk(by_channel, length):
    assert_exact(*make(length, by_channel=by_channel))


CASES = {
    "plain": {},
    "as many heads": {"heads": (3, 3)},
    "mask": {"mask": True},
    "gates of 0 and 1": {"gates": [0, 1, 1, 1, 0.5]},
    "strong gates": {"gates": [1e-30, 1e-12, 0.99]},
    "beta up to 2": {"beta": (0, 2)},
    "bfloat16": {"dtype": mx.bfloat16},
    "float16": {"dtype": mx.float16},
}


@EACH_GATING
@pytest.mark.parametrize("name", CASES)
def test_in_several_segments(backend, small_segments, by_channel, name):
    assert_exact(*make(37, by_channel=by_channel, **CASES[name]))


@EACH_GATING
@pytest.mark.parametrize("beta", [(1, 1), (0.9, 1), (1.9, 2)])
def test_a_key_repeated_for_a_whole_chunk(backend, by_channel, beta):
    """The errors of a chunk's tokens then add up, where they would otherwise be forgotten."""
    arrays = make(128, by_channel=by_channel, repeats=True, gates=[1], beta=beta)
    assert_exact(*arrays, epsilons=4 * chunks.CHUNK)


@pytest.mark.parametrize(
    ("more", "epsilons"),
    [
        ({"beta": (0, 2)}, 16),
        ({"repeats": True, "gates": [1], "beta": (0.9, 1)}, 4 * chunks.CHUNK),
        # Its sums alternate, and a matmul that adds every other term first makes them CHUNK large.
        ({"repeats": True, "gates": [1], "beta": (1.9, 2)}, chunks.CHUNK**2),
    ],
)
def test_the_inverse_by_matmuls_as_on_metal(monkeypatch, more, epsilons):
    monkeypatch.setattr(_ext, "_unit_lower_inverse", lambda lower: None)
    assert_exact(*make(128, **more), epsilons=epsilons)


@EACH_GATING
@pytest.mark.parametrize("transform", [mx.compile, mx.checkpoint])
def test_compiled_and_checkpointed(small_segments, by_channel, transform):
    function = transform(lambda arrays: ax.gated_delta_update(**arrays))
    assert_exact(*make(20, by_channel=by_channel), lambda mask, **arrays: function(arrays))


@EACH_GATING
def test_both_passes_in_one_compiled_function(by_channel):
    arrays, _ = make(130, by_channel=by_channel)
    slope = mx.grad(lambda arrays: ax.sum(ax.gated_delta_update(**arrays)[0], map=ax.square))
    for name, got in mx.compile(slope)(arrays).items():
        np.testing.assert_allclose(got, slope(arrays)[name], rtol=1e-4, atol=1e-4)


#: CUDA's kernels take keys in multiples of 32 up to 128, and values in multiples of 4.
FOR_THE_KERNELS = {"rows": 1, "heads": (1, 2), "sizes": (32, 20)}


@EACH_GATING
@pytest.mark.parametrize(
    ("length", "more"),
    [
        (20, {"sizes": (128, 36)}),
        (70, {"sizes": (96, 36), "heads": (1, 1)}),
        (130, {"rows": 2, "gates": [0, 1, 1, 1, 0.5]}),
        (64, {"dtype": mx.bfloat16, "beta": (0, 2)}),
    ],
)
def test_the_kernels_of_the_serial_parts(backend, by_channel, length, more):
    arrays, mask = make(length, by_channel=by_channel, **FOR_THE_KERNELS | more)
    names = {name for _, _, name, _ in _ext._graph_of(ax.gated_delta_update(**arrays)[0])}
    is_cuda = ax.info()["gpu"] == "cuda" and ax.info()["shortcuts"]
    has_them = backend == "emulator" or (backend == "gpu" and is_cuda)
    assert ("ChunkScan" in names) == has_them
    assert ("UnitLowerInverse" in names) == (has_them or backend == "cpu")
    assert_exact(arrays, mask)


def test_other_transforms_are_right_or_refused(backend, monkeypatch, uncompiled):
    monkeypatch.setattr(chunks, "CHUNK", 32)
    monkeypatch.setattr(chunks, "block_bytes", lambda: 1)
    arrays, _ = make(40, **FOR_THE_KERNELS)
    k = arrays.pop("k")

    def curvature(function):
        slope = mx.grad(lambda k: function(k=k, **arrays)[0].square().sum())
        return mx.grad(lambda k: slope(k).square().sum())(k)

    want = curvature(loop)
    assert mx.linalg.norm(curvature(ax.gated_delta_update) - want) < 1e-4 * mx.linalg.norm(want)
    with pytest.raises((ValueError, RuntimeError), match=r"has no jvp|JVP is not implemented"):
        mx.jvp(lambda k: ax.gated_delta_update(k=k, **arrays)[0], [k], [k])
    mapped = mx.vmap(lambda k: ax.gated_delta_update(k=k, **arrays)[0])(mx.stack([k, -k]))
    np.testing.assert_allclose(mapped[1], loop(k=-k, **arrays)[0], atol=1e-4)


def test_it_is_mlxs_op():
    arrays, mask = make(mask=True)
    del arrays["initial_state"]
    ours, theirs = (
        f(**arrays, mask=mask) for f in (ax.gated_delta_update, mx.fast.gated_delta_update)
    )
    for got, want in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-4)


def test_the_error_in_bfloat16_does_not_grow_with_the_length():
    def error_at(length):
        arrays, _ = make(length, mx.bfloat16, (1, 1), rows=1, sizes=(32, 32), gates=[0.999, 1])
        q, k, v, gamma, beta, state = (to_numpy(a)[0] for a in arrays.values())
        state, exact = state[0], []
        for t in range(length):
            state = state * gamma[t]
            state = state + np.outer(beta[t] * (v[t, 0] - state @ k[t, 0]), k[t, 0])
            exact.append(state @ q[t, 0])
        found = to_numpy(ax.gated_delta_update(**arrays)[0])[0, -512:, 0]
        return np.linalg.norm(found - exact[-512:]) / np.linalg.norm(exact[-512:])

    assert error_at(8192) <= 1.03 * error_at(512) < 2**-8  # the spread of a mean of roundings


@pytest.mark.large
@pytest.mark.parametrize("compiled", [False, True])
def test_no_state_is_kept_for_each_token(backend, monkeypatch, compiled):
    monkeypatch.setattr(chunks, "block_bytes", lambda: 1 << 20)

    def peak_at(length):
        arrays, _ = make(length, heads=(2, 2), rows=1, sizes=(128, 128))
        step = mx.grad(lambda a: ax.sum(ax.gated_delta_update(**a)[0]))
        return peak_bytes_of(lambda: (mx.compile(step) if compiled else step)(arrays))

    of_a_token = 2 * 128 * 4  # each of q, k and v; a state is 128 times that
    assert peak_at(4096) - peak_at(1024) < 12 * of_a_token * 3072


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"q": (2, 5, 8)}, "q must have the axes"),
        ({"k": (2, 5, 2, 7)}, r"k must have the shape \(2, 5, 2, 8\), got"),
        ({"v": (2, 4, 4, 6)}, "v must have the shape"),
        ({"gamma": (2, 5, 4, 6)}, r"gamma must have the shape \(2, 5, 4\) or \(2, 5, 4, 8\)"),
        ({"beta": (2, 5, 2)}, "beta must have the shape"),
        ({"initial_state": (2, 4, 8, 6)}, "initial_state must have the shape"),
        ({"mask": (5,)}, "mask must have the shape"),
        ({"mask": (2, 5)}, "mask must be bool"),
        ({"q": (2, 5, 3, 8), "k": (2, 5, 3, 8)}, "k has 3 heads, which must divide v's 4"),
    ],
)
def test_what_does_not_fit_is_refused(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ax.gated_delta_update(**make(5)[0] | {k: mx.ones(shape) for k, shape in changes.items()})


def test_no_tokens_leave_the_state():
    arrays, _ = make(0)
    outputs, state = ax.gated_delta_update(**arrays)
    assert outputs.shape == (2, 0, 4, 6)
    assert mx.array_equal(state, arrays["initial_state"])


@pytest.mark.parametrize("taps", range(1, MOST_TAPS + 1))
@pytest.mark.parametrize("lengths", [None, [1, 6, 2, 1, 9]])
def test_the_convolution_is_mlxs_on_each_row(backend, taps, lengths):
    x, g = mx.random.normal((2, 1 if lengths else 3, 19, 12), key=mx.random.key(0))
    weight = mx.random.normal((12, taps, 1), key=mx.random.key(1))
    positions = lengths and mx.concatenate(list(map(mx.arange, lengths)))

    def left_padded(x):
        return mx.pad(x, [(0, 0), (taps - 1, 0), (0, 0)])

    def by_rows(x, weight):
        rows = mx.split(x, np.cumsum(lengths[:-1]).tolist(), 1) if lengths else [x]
        return mx.concatenate([mx.conv1d(left_padded(row), weight, groups=12) for row in rows], 1)

    ours = mx.vjp(lambda x, w: convolve(left_padded(x), w, positions), [x, weight], [g])
    assert sum(name == "Fused" for _, _, name, _ in _ext._graph_of(ours[0][0])) == 1
    with mx.stream(mx.cpu):
        theirs = mx.vjp(by_rows, [x, weight], [g])
    for got, want in zip(ours[0] + ours[1], theirs[0] + theirs[1], strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)
