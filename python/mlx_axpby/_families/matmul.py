"""The matmuls, beside MLX's. benchmarks/matmul.py times them, since their speed is not memory's."""

from functools import partial
from typing import Any

import mlx.core as mx

import mlx_axpby as ax
from mlx_axpby._experts.routing import Routing
from mlx_axpby._families._case import (
    EACH_DTYPE,
    EACH_LAYOUT,
    WIDE,
    Case,
    Shape,
    Trial,
    reshaped,
    uniform,
    whole,
)

COLUMNS, RANK = 40, 16
#: Every term and every sum is a whole number that float32 holds, and each factor is one that TF32
#: holds. So a result is exact in any order, and only a half type's rounding is left.
FACTOR = whole(-4, 5)
RIGHT = reshaped(FACTOR, lambda shape: (shape[-1], COLUMNS))
#: So is a sum of their products, even in a half type.
SMALL = whole(-1, 2)
SMALL_TILES = {"max_matmul_side": 32, "max_matmul_depth": 48}
IN_PARTS = {"max_dequantized_bytes": 1}

#: The cotangents are not whole numbers, and on CUDA MLX may round them to TF32's 11 bits.
TF32_ULPS = 2**13

_case = partial(Case, ulps=0, gradient_ulps=TF32_ULPS, gradient_cancels=True, timed=False)


def _quantized_case(name: str, trials: tuple[Trial, ...], batch: Shape = (), **form: Any) -> Case:
    """Its weight is square and has codes of every value. Its tables are slices of longer ones."""

    def tables(x: mx.array, floats: mx.Dtype) -> list[Any]:
        rows, columns = (*batch, x.shape[-1] + 1), x.shape[-1]
        with mx.stream(mx.cpu):
            octets = whole(0, 256)((*rows, columns * form["bits"] // 8), mx.uint8, mx.random.key(7))
            steps = whole(0, 2)((*rows, columns // form["group_size"]), floats, mx.random.key(8))
            scales = [(steps + 127).astype(mx.uint8)] if "mode" in form else [steps + 1, steps - 9]
            return [a[..., 1:, :] for a in (octets.view(mx.uint32), *scales)]

    return _case(
        name,
        lambda x: ax.quantized_matmul(x, *tables(x, x.dtype), **form),
        lambda x: x @ mx.dequantize(*tables(x, mx.float32), **form).swapaxes(-1, -2),
        (reshaped(FACTOR, lambda shape: (*batch, *shape)),),
        trials=trials,
    )


def _lora_case(name: str, trials: tuple[Trial, ...]) -> Case:
    return _case(
        name,
        lambda x, base, a, b: ax.lora(x, base, a, b, 0.5),
        lambda x, base, a, b: base + 0.5 * (x @ a @ b),
        (
            SMALL,
            reshaped(SMALL, lambda shape: (shape[0], COLUMNS)),
            reshaped(SMALL, lambda shape: (shape[1], RANK)),
            reshaped(SMALL, lambda _: (RANK, COLUMNS)),
        ),
        trials=trials,
    )


def _ones(a: mx.array) -> mx.array:
    return mx.ones((5, len(a)), a.dtype)


def _delta_rule(q: mx.array, k: mx.array, v: mx.array, gates: mx.array) -> mx.array:
    return ax.gated_delta_update(q, k, v, *gates)[0]


def _token_by_token(q: mx.array, k: mx.array, v: mx.array, gates: mx.array) -> mx.array:
    state, outputs = mx.zeros((*v[0, 0].shape, k.shape[3]), v.dtype), []
    for t in range(v.shape[1]):
        (gamma, beta), key = gates[:, 0, t, :, None], k[0, t, :, None]
        state = gamma[..., None] * state
        state = state + (beta * (v[0, t] - (state * key).sum(-1)))[..., None] * key
        outputs.append((state * q[0, t, :, None]).sum(-1))
    return mx.stack(outputs)[None]


def _with_batch(shape: Shape) -> Shape:
    return (3, *shape)


def _experts_of(x: mx.array) -> mx.array:
    """Two of five for each row. None is the fourth."""
    return mx.array([0, 1, 2, 4])[mx.random.randint(0, 4, (len(x), 2), key=mx.random.key(9))]


def _quantized_experts(x: mx.array) -> tuple[mx.array, mx.array, mx.array]:
    with mx.stream(mx.cpu):
        words = whole(0, 256)((5, 256, x.shape[-1] // 2), mx.uint8, mx.random.key(7))
        steps = whole(0, 2)((5, 256, x.shape[-1] // 64), mx.float32, mx.random.key(8))
        return words.view(mx.uint32), steps + 1, steps - 9


def _routed(x: mx.array) -> mx.array:
    routing = Routing.of(_experts_of(x), 5)
    return routing.collect(routing.spread(x))


CASES = [
    _case(
        "matmul",
        ax.matmul,
        mx.matmul,
        (FACTOR, RIGHT),
        trials=(*EACH_DTYPE, *EACH_LAYOUT, Trial(dtype=mx.bfloat16, limits=SMALL_TILES)),
    ),
    _case(
        "addmm",
        lambda a, b, c: ax.addmm(c, a, b, 0.5, 2),
        lambda a, b, c: 0.5 * (a @ b) + 2 * c,
        (reshaped(FACTOR, _with_batch), RIGHT, reshaped(FACTOR, lambda _: (COLUMNS,))),
    ),
    _lora_case("lora", (Trial((75, 1048)), Trial((600, 16), layout="transposed"))),
    _lora_case("lora/half", (Trial((13, 8), mx.bfloat16), Trial((9, 8), mx.float16, "sliced"))),
    _case(
        "lora/frozen",
        lambda a: ax.lora(_ones(a), _ones(a), a, a.T, 0.5),
        lambda a: 1 + 0.5 * (_ones(a) @ a @ a.T),
        (SMALL,),
        trials=(Trial((24, 8)),),
    ),
    _quantized_case(
        "quantized_matmul",
        (Trial((75, 128)), Trial((75, 256), mx.bfloat16, "sliced", IN_PARTS | WIDE)),
        bits=4,
        group_size=64,
    ),
    _quantized_case(
        "quantized_matmul/3",
        (Trial((75, 96), mx.float16, "reversed"),),
        (2,),
        bits=3,
        group_size=32,
    ),
    _quantized_case(
        "quantized_matmul/mxfp4",
        (Trial((75, 96), mx.bfloat16, limits=SMALL_TILES),),
        mode="mxfp4",
        bits=4,
        group_size=32,
    ),
    _case(
        "gather_mm",
        lambda x, w: ax.gather_mm(x[:, None, None], w, rhs_indices=_experts_of(x)),
        lambda x, w: x[:, None, None] @ w[_experts_of(x)],
        (FACTOR, reshaped(FACTOR, lambda shape: (5, shape[-1], COLUMNS))),
        trials=(Trial(), Trial(layout="transposed", limits=SMALL_TILES | WIDE)),
    ),
    _case(
        "gather_mm/routing",
        _routed,
        lambda x: 2 * x,
        (FACTOR,),
        trials=(*EACH_DTYPE, Trial((68, 72), mx.bfloat16)),
    ),
    _case(
        "gather_qmm",
        lambda x: ax.gather_qmm(x[:, None, None], *_quantized_experts(x), None, _experts_of(x)),
        lambda x: (
            x[:, None, None] @ mx.dequantize(*_quantized_experts(x)).swapaxes(1, 2)[_experts_of(x)]
        ),
        (FACTOR,),
        trials=(Trial((3, 128)), Trial((40, 128), limits={"max_dequantized_expert_bytes": 1})),
    ),
    Case(
        "gated_delta_update",
        _delta_rule,
        _token_by_token,
        (*[uniform(-0.3, 0.3)] * 3, reshaped(uniform(0.9, 1), lambda shape: (2, *shape[:3]))),
        ulps=4 * TF32_ULPS,
        gradient_ulps=4 * TF32_ULPS,
        output_cancels=True,
        gradient_cancels=True,
        trials=(Trial((1, 70, 2, 32)),),
        timed=False,
    ),
]
