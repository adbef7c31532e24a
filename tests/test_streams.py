"""`stream=` takes effect, in every op and in its derivatives.

MLX refuses to evaluate on a stream of another thread, which shows where each node was put.
"""

import mlx.core as mx
import pytest
from mlx.utils import tree_flatten

import mlx_axpby as ax
from arrays import TRANSFORMS_COPY
from mlx_axpby import _ext

INDICES = mx.array([[0], [2]])
TARGETS, WEIGHTS, NUMBER = mx.array([0, 2]), mx.array([1.0, 0.0]), mx.array(0.5)
KEY, GAINS = mx.random.key(0), mx.array([1, 2, 3], mx.float16)
SQUARE, TABLES = mx.eye(3), mx.quantize(mx.ones((3, 64)))
mx.eval(SQUARE, TABLES)
ROPE = {"traditional": False, "base": None, "scale": 1, "offset": mx.array(2), "freqs": [2]}
#: The arguments of the ops that take more than one array, or options that add nodes.
ARGUMENTS = {
    "addmm": lambda x: ([NUMBER, x, SQUARE, 2, 3], {}),
    "affine": lambda x: ([x, NUMBER, 1], {}),
    "axpby": lambda x: ([x, x, NUMBER, 2], {}),
    "clip_grad_norm": lambda x: ([[x, x], NUMBER], {}),
    "cross_entropy": lambda x: ([x, TARGETS, WEIGHTS, -1, 0.1, "mean"], {"ignore_index": 2}),
    "embedding": lambda x: ([x, TARGETS], {}),
    "geglu": lambda x: ([x, x], {}),
    "global_norm": lambda x: ([[x, x]], {}),
    "js_div": lambda x: ([x, x, 0.25, 0], {"temperature": NUMBER}),
    "kl_div": lambda x: ([x, x, 0], {"temperature": NUMBER}),
    "layer_norm": lambda x: ([x, GAINS, GAINS, 0.1], {}),
    "logprobs": lambda x: ([x, INDICES], {"return_entropy": True, "ignore_index": 2}),
    "lora": lambda x: ([x, x, x, x, 2.0], {}),
    "matmul": lambda x: ([x, SQUARE], {}),
    "powf": lambda x: ([x, 1.5], {}),
    "quantized_matmul": lambda x: ([x, *TABLES, False], {}),
    "rms_norm": lambda x: ([x, GAINS, 0.1], {}),
    "rope": lambda x: ([x, 2], ROPE),
    "scatter_add_along_axis": lambda x: ([x, INDICES, NUMBER], {}),
    "stochastic_round": lambda x: ([x, mx.bfloat16], {"key": KEY}),
    "swiglu": lambda x: ([x, x], {}),
    "take_along_axis": lambda x: ([x, INDICES], {}),
    "tree_axpby": lambda x: ([[x, x], [x, x], NUMBER, 2], {}),
    "tree_map": lambda x: ([mx.multiply, [x, x], [x, x]], {}),
    "vecdot": lambda x: ([x, x], {}),
}
COMPILED = [n for n in dir(_ext) if n[0] != "_" and "stream:" in getattr(_ext, n).__doc__]
NAMES = ["fuse", "geglu", "lora", "stochastic_round", "swiglu", *COMPILED]


def outputs(name, x, stream):
    if name == "fuse":
        return [ax.fuse(lambda a: (mx.exp(a) * 2).mean(0), stream=stream)(x)]
    arguments, options = ARGUMENTS.get(name, lambda x: ([x], {}))(x)
    return [a for _, a in tree_flatten(getattr(ax, name)(*arguments, **options, stream=stream))]


def sample(name):
    if name.startswith("conj"):  # a real array would come back as it is
        return mx.array([1j])
    return mx.array([[0.5, 0.25], [0.75, 0.5]] if name == "lora" else [[0.5, 0.25, 0.75]] * 2)


def test_every_op_is_here():
    assert set(NAMES) >= {*ARGUMENTS, "exp", "sum", "moments", "entropy"}


@pytest.mark.parametrize("name", NAMES)
def test_the_op_runs_on_the_given_stream(name, foreign_stream):
    with pytest.raises(RuntimeError, match="There is no Stream"):
        mx.eval(outputs(name, sample(name), foreign_stream))


@pytest.mark.parametrize("name", NAMES)
def test_nothing_runs_on_the_default_stream(name, foreign_stream):
    x, own = sample(name), mx.default_stream(mx.cpu)
    values = outputs(name, x, own)
    with mx.stream(foreign_stream):
        results = outputs(name, x, own)
        if values[0].dtype == x.dtype and not TRANSFORMS_COPY:
            results += mx.vjp(lambda a: outputs(name, a, own), [x], values)[1]
            results += mx.jvp(lambda a: outputs(name, a, own), [x], [x])[1]
    mx.eval(results)
    assert all(mx.array_equal(a, b, equal_nan=True) for a, b in zip(values, results, strict=False))
