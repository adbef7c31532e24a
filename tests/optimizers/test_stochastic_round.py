"""`stochastic_round`. With N draws, a share of them has a deviation of at most 0.5 / sqrt(N)."""

import itertools

import mlx.core as mx
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import HALVES, assert_identical, from_numpy, name_of, to_numpy
from mlx_axpby import _ext
from views import VIEWS

N = 1 << 16
KEY = mx.random.key(7)
each_half = pytest.mark.parametrize("dtype", HALVES, ids=name_of)


def rounded(x, dtype=mx.bfloat16, key=KEY):
    return ax.stochastic_round(x, dtype, key=key)


def sample(*shape):
    return from_numpy(np.random.default_rng(0).normal(size=shape), mx.float32)


@each_half
def test_it_is_unbiased_between_the_two_neighbours(backend, dtype):
    limits = mx.finfo(dtype)
    eps, tiny, most = limits.eps, limits.smallest_normal, limits.max
    gaps = [(1, eps), (1 - eps / 2, eps / 2), (0, tiny * eps), (5 * tiny * eps, tiny * eps)]
    gaps += [(tiny - tiny * eps, tiny * eps), (most - 2.0 ** np.floor(np.log2(most)) * eps,) * 2]
    gaps[-1] = (gaps[-1][0], most - gaps[-1][0])
    for (low, gap), share, sign in itertools.product(gaps, [1 / 512, 0.25, 0.875], [1, -1]):
        x = from_numpy(np.full(N, sign * (low + share * gap)), mx.float32)
        ups = (sign * to_numpy(rounded(x, dtype)) - low) / gap
        assert set(np.unique(ups)) == {0, 1}
        assert abs(ups.mean() - share) < 4 * np.sqrt(share * (1 - share) / N), (low, share)


@each_half
def test_every_exact_value_is_kept(backend, dtype):
    every = mx.arange(1 << 16).astype(mx.uint16).view(dtype)
    assert_identical(rounded(from_numpy(to_numpy(every), mx.float32), dtype), every)
    low_payload = mx.array([0x7F800001, 0xFFFFFFFF], mx.uint32).view(mx.float32)
    assert np.isnan(to_numpy(rounded(low_payload, dtype))).all()


def test_the_noise_is_uncorrelated(backend):
    x = mx.full((N,), 1 + 2**-8)
    keys = [0, 1, 2, 2**31, 2**31 + 1, 2**32, 2**63]
    draws = [to_numpy(rounded(x, key=mx.random.key(seed))) for seed in keys]
    draws += [np.roll(draws[0], lag) for lag in [1, 2, 3, 8, 16, 256, 1024, 4096]]
    assert np.abs(np.corrcoef(draws) - np.eye(len(draws))).max() < 4.5 / np.sqrt(N)


def test_every_bit_of_the_words_changes_the_noise():
    x, words = mx.full((N,), 1 + 2**-8), np.array([0x4B123456, 0x4A654321], np.uint32)

    def draw(flips):
        first, second = mx.array((words ^ np.array(flips, np.uint32)).view(np.float32))
        return to_numpy(_ext._round_stochastically(x, first, second, mx.bfloat16))

    others = [draw(flips) for i in range(31) for flips in ([1 << i, 0], [0, 1 << i])]
    assert np.abs(np.corrcoef([draw([0, 0]), *others])[0, 1:]).max() < 4.5 / np.sqrt(N)


@each_half
def test_the_same_bits_for_every_layout_and_back_end(backend, on_cpu, set_limits, dtype):
    x = sample(70, 3, 68)
    for view in VIEWS.values():
        copy = from_numpy(to_numpy(view(x)), mx.float32).reshape(-1)
        assert_identical(
            rounded(view(x), dtype).reshape(-1), on_cpu(lambda a: rounded(a, dtype), copy)
        )
    expected = rounded(x, dtype)
    mx.eval(expected)
    set_limits(thread_grain=64, max_offset_32=0)
    assert_identical(rounded(VIEWS["transposed"](x), dtype), expected)


def test_without_a_key_it_draws_one(backend):
    x = sample(500)
    mx.random.seed(3)
    first, second = (rounded(x, key=None) for _ in range(2))
    mx.random.seed(3)
    assert_identical(rounded(x, key=None), first)
    assert not mx.array_equal(first, second)


def test_transforms(backend):
    x, keys = sample(3, 5, 7), mx.random.split(KEY, 3)
    with_key = lambda a, key: rounded(a, key=key)  # noqa: E731
    for axes in [(0, 0), (0, None), (None, 0)]:
        inputs = [a if axis == 0 else a[0] for a, axis in zip((x, keys), axes, strict=True)]
        looped = [with_key(x[i * (axes[0] == 0)], keys[i * (axes[1] == 0)]) for i in range(3)]
        assert_identical(mx.vmap(with_key, axes)(*inputs), mx.stack(looped))
    compiled = mx.compile(with_key, shapeless=True)
    for a in [x, sample(2, 9, 4), sample(0, 1, 2)]:
        assert_identical(compiled(a, KEY), rounded(a))
    g = sample(3, 5, 7).astype(mx.bfloat16)
    assert_identical(mx.vjp(rounded, [x], [g])[1][0], g.astype(mx.float32))
    assert_identical(mx.jvp(rounded, [x], [x])[1][0], x.astype(mx.bfloat16))


FUSED = {
    "last": lambda a, b, key: rounded(a * b, key=key),
    "captured key": lambda a, b, key: rounded(a * b).astype(mx.float32) * a,
    "then broadcast": lambda a, b, key: rounded(2 * b, key=key) * a,
    "then reduced": lambda a, b, key: rounded(a * b, key=key).max(0),
    "two shapes": lambda a, b, key: [rounded(a, key=key), rounded(b, mx.float16, key)],
}


@pytest.mark.parametrize("name", FUSED)
def test_it_has_the_same_bits_inside_a_fused_function(backend, name):
    inputs = sample(9, 40), sample(40), KEY
    found, expected = (f(*inputs) for f in (ax.fuse(FUSED[name]), FUSED[name]))
    for a, b in zip(found, expected, strict=True):
        assert_identical(a, b)


@pytest.mark.parametrize(
    ("arguments", "error", "named"),
    [
        ((mx.arange(2), mx.bfloat16, None), TypeError, "x"),
        (("1", mx.bfloat16, None), TypeError, "x"),
        ((1.0, mx.float32, None), ValueError, "dtype"),
        ((1.0, "bfloat16", None), TypeError, "dtype"),
        ((1.0, mx.float16, 3), TypeError, "key"),
        ((1.0, mx.float16, mx.zeros(2)), ValueError, "key"),
    ],
)
def test_bad_arguments(arguments, error, named):
    with pytest.raises(error, match=rf"^\[stochastic_round\] {named} must"):
        rounded(*arguments)
