"""The table of ways holds for the installed MLX, and the work is linear in the length."""

from itertools import product

import mlx.core as mx
import pytest

import mlx_axpby as ax
from attention.reference import assert_exact, both_passes, make
from families.loss.heads import primitives
from memory import peak_bytes_of
from mlx_axpby import _ext
from mlx_axpby._attention import fused, tiling, ways

FUSED = "ScaledDotProductAttentionVJP"
USUAL = {"queries": 128, "dtype": mx.bfloat16, "sizes": (64, 64), "rows": 1, "mask": "causal"}
#: What differs from a usual call, and whether it is fused on CUDA and on Metal.
CASES = {
    "usual": ({}, True, True),
    "any length": ({"queries": 100}, True, True),
    "float16": ({"dtype": mx.float16, "queries": 200, "rows": 2}, True, True),
    "no mask": ({"mask": None, "queries": 50, "keys": 128}, True, True),
    "no mask, any length": ({"mask": None, "queries": 100}, False, True),
    "fewer queries": ({"queries": 30, "keys": 200}, True, True),
    "more queries": ({"keys": 100}, False, False),
    "few queries": ({"queries": 4}, False, False),
    "odd heads": ({"sizes": (20, 44)}, True, True),
    "wide heads": ({"sizes": (192, 128)}, False, True),
    "wider heads": ({"sizes": (264, 8)}, False, False),
    "float32": ({"dtype": mx.float32}, False, True),
    "window": ({"window_size": 40, "queries": 200}, ways.HAS_WINDOW, False),
    "two-sided window": ({"window_size": 40, "mask": None}, False, False),
    "sinks": ({"sinks": True, "queries": 100}, True, False),
    "sinks and window": ({"sinks": True, "window_size": 40}, ways.HAS_WINDOW, False),
    "bool mask": ({"mask": ("bool", "B1LS"), "queries": 100, "rows": 2}, True, False),
    "bool keys": ({"mask": ("bool", "B11S"), "queries": 100, "rows": 2}, True, False),
    "added mask": ({"mask": ("added", "HLS"), "queries": 50, "keys": 100}, True, False),
    "soft cap": ({"softcap": 2.0}, False, False),
}
each_case = pytest.mark.parametrize("name", CASES)


def is_fused(name, gpu):
    return dict(zip(["cuda", "metal"], CASES[name][1:], strict=True)).get(gpu, False)


@each_case
@pytest.mark.large
def test_the_table_holds_on_this_device(backend, name):
    arrays, options = make(**USUAL | CASES[name][0])
    graph = primitives(*both_passes(ax.scaled_dot_product_attention, arrays, options).values())
    assert (FUSED in graph) == is_fused(name, ways.backend_of(mx.default_device()))
    assert_exact(arrays, options)


@pytest.mark.parametrize(
    "name", ["usual", "no mask, any length", "wide heads", "float32", *["window"] * ways.HAS_WINDOW]
)
def test_mlx_has_no_fused_backward_pass_where_we_take_blocks(backend, name):
    arrays, options = make(**USUAL | CASES[name][0])
    graph = primitives(*both_passes(mx.fast.scaled_dot_product_attention, arrays, options).values())
    assert FUSED not in graph or is_fused(name, ways.backend_of(mx.default_device()))


def has_backward_kernel(gpu, q, k, v, *, mask, window_size=-1, sinks=None, **others):
    """From the messages and the names of the kernels in MLX's builds."""
    sizes = q.shape[3], v.shape[3]
    if gpu == "cuda":
        is_tiled = q.shape[2] % 128 == k.shape[2] % 128 == 0
        return is_tiled and q.dtype.size == 2 and all(n % 8 == 0 and n <= 128 for n in sizes)
    is_plain = window_size == -1 and sinks is None and not isinstance(mask, mx.array)
    return is_plain and q.shape[2] > 8 and sizes[0] == sizes[1] in (64, 72, 80, 96, 128, 192, 256)


@each_case
@pytest.mark.parametrize("gpu", ["cuda", "metal"])
def test_a_gpu_is_asked_only_for_what_it_has(decide_as, monkeypatch, uncompiled, name, gpu):
    calls, theirs = [], mx.fast.scaled_dot_product_attention

    def recorded(*arrays, **options):
        calls.append(has_backward_kernel(gpu, *arrays, **options))
        return theirs(*arrays, **options)

    decide_as(gpu)
    monkeypatch.setattr(mx.fast, "scaled_dot_product_attention", recorded)
    assert_exact(*make(**USUAL | CASES[name][0] | {"heads": (2, 1)}))
    assert calls == [True] * is_fused(name, gpu)


def test_every_rule_has_a_case(decide_as, monkeypatch):
    met, rule_for = set(), ways.rule_for
    monkeypatch.setattr(ways, "rule_for", lambda *a: met.add((a[1], rule := rule_for(*a))) or rule)
    monkeypatch.setattr(fused, "attend", lambda call, backend: call.q)
    for backend, has_window in product(ways.RULES, [False, True]):
        monkeypatch.setattr(ways, "HAS_WINDOW", has_window)
        decide_as(backend)
        for changes, *_ in CASES.values():
            arrays, options = make(**USUAL | changes)
            ax.scaled_dot_product_attention(**arrays, **options)
    assert met == {(backend, rule) for backend, rules in ways.RULES.items() for rule in rules}


GROWING = {
    "causal": {},
    "no mask": {"mask": None},
    "window": {"window_size": 100},
    "sinks": {"sinks": True},
    "soft cap": {"softcap": 9.0},
    "wide values": {"sizes": (16, 136)},
    "float16": {"dtype": mx.float16},
}


@pytest.mark.large
@pytest.mark.parametrize("name", GROWING)
@pytest.mark.parametrize("compiled", [False, True])
def test_memory_is_linear_in_the_length(backend, name, compiled):
    def peak_at(length, limit):
        arrays, options = make(**USUAL | {"queries": length, "sizes": (16, 16)} | GROWING[name])
        step = mx.grad(lambda a: ax.sum(ax.scaled_dot_product_attention(**a, **options)))
        mx.clear_cache()
        usual = mx.set_memory_limit(limit), mx.set_cache_limit(0)
        try:
            return peak_bytes_of(lambda: (mx.compile(step) if compiled else step)(arrays))
        finally:
            mx.set_memory_limit(usual[0])
            mx.set_cache_limit(usual[1])

    # Over its limit, MLX holds only what it needs. Under it, a GPU may be a block behind the host.
    length = 4 * tiling.MOST_QUERIES[ways.backend_of(mx.default_device())]
    assert peak_at(4 * length, 1 << 20) <= 4.4 * peak_at(length, 1 << 20)
    length = max(4 * length, 4096)
    whole_scores = 4 * length**2 * 4  # of four heads, in float32
    assert peak_at(length, 1 << 40) < whole_scores / 2


@pytest.mark.parametrize("way", ["cpu", "metal"])
def test_what_a_mask_rules_out_costs_nothing_and_no_key_is_copied(decide_as, monkeypatch, way):
    def multiplications(length, **options):
        counts = []
        with monkeypatch.context() as hooks:
            for name in ("matmul", "addmm"):
                op = getattr(_ext, name)

                def counted(*arrays, op=op):
                    a, b = arrays[-2:]
                    assert a.shape[1] == b.shape[1] == 2  # the key heads
                    counts.append(a.size * b.shape[-1])
                    return op(*arrays)

                hooks.setattr(_ext, name, counted)
            both_passes(ax.scaled_dot_product_attention, *make(length, softcap=9.0, **options))
        return sum(counts)

    decide_as(way)
    assert multiplications(8192, mask="causal") < 0.55 * multiplications(8192)
    window = {"mask": "causal", "window_size": 256}
    assert multiplications(8192, **window) <= 4.4 * multiplications(2048, **window)
