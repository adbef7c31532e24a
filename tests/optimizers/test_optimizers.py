"""Our optimizers beside MLX's, wherever MLX's work."""

from functools import partial

import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim
import numpy as np
import pytest
from mlx.utils import tree_map

import mlx_axpby as ax
from memory import peak_bytes_of
from optimizers.runs import ARGUMENTS, assert_same_trees, flat, run, tree

SETTINGS = [
    *ARGUMENTS.items(),
    ("Adam", {"betas": [0.5, 0.9], "eps": 1e-3, "bias_correction": True}),
    ("AdamW", {"weight_decay": 0.3}),
    ("SGD", {}),
    ("SGD", {"momentum": 0.8, "dampening": 0.3, "weight_decay": 0.2}),
    ("SGD", {"momentum": 0.8, "nesterov": True}),
    ("Lion", {"betas": [0.6, 0.7]}),
]


def assert_close(found, expected):
    found, expected = flat(found), flat(expected)
    assert found.keys() == expected.keys()
    for name, a in found.items():
        assert a.dtype == expected[name].dtype
        np.testing.assert_allclose(a, expected[name], 1e-5, 1e-5, err_msg=name)


@pytest.mark.parametrize(("name", "arguments"), SETTINGS)
def test_float32_follows_mlx_for_100_steps(backend, name, arguments):
    rate = optim.cosine_decay(0.01, 120) if len(arguments) == 1 else 0.01
    ours, theirs = (getattr(module, name)(rate, **arguments) for module in (ax.optimizers, optim))
    assert isinstance(ours, type(theirs))
    assert_close(*([run(each, tree(0), range(100)), each.state] for each in (ours, theirs)))


@pytest.mark.parametrize("name", ARGUMENTS)
@pytest.mark.parametrize("most", [0.5, 1000])
def test_clipping_is_that_of_mlx(backend, name, most):
    ours = getattr(ax.optimizers, name)(0.01, **ARGUMENTS[name], max_norm=most)
    theirs = getattr(optim, name)(0.01, **ARGUMENTS[name])
    a = b = tree(0)
    for step in range(3):
        clipped, norm = optim.clip_grad_norm(tree(step), most)
        a, b = ours.apply_gradients(tree(step), a), theirs.apply_gradients(clipped, b)
        assert_close([a, ours.grad_norm, ours.state["layers"]], [b, norm, theirs.state["layers"]])


def train(make, compiled):
    """With a rate set by hand, and a layer that is unfrozen later."""
    mx.random.seed(0)
    model, optimizer = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2)), make()
    model.layers[0].freeze()
    x = mx.random.normal((6, 4))
    for _ in range(2):
        optimizer.init(model.trainable_parameters())
        state = [model.state, optimizer.state]

        def step(x):
            optimizer.update(
                model, nn.value_and_grad(model, lambda x: (model(x) ** 2).mean())(x)[1]
            )

        step = mx.compile(step, state, state) if compiled else step
        for rate in [0.1, 0.01, 0.05]:
            optimizer.learning_rate = rate
            step(x)
        model.unfreeze()
    return [model.parameters(), optimizer.state]


@pytest.mark.parametrize("compiled", [False, True])
def test_in_a_training_loop(backend, compiled):
    def multiple(module):
        return optim.MultiOptimizer([module.SGD(1, 0.9), module.Adam(1)], [lambda _, a: a.ndim < 2])

    for make in [lambda module: module.AdamW(1, eps=1e-3), multiple]:
        assert_close(
            train(partial(make, ax.optimizers), compiled), train(partial(make, optim), False)
        )


def test_a_layer_that_is_unfrozen_needs_no_init(backend):
    optimizer, parameters = ax.optimizers.Adam(0.1), tree(0)
    optimizer.apply_gradients({"layers": [{"bias": mx.ones(5)}]}, parameters)
    optimizer.apply_gradients(tree(1), parameters)
    optimizer.apply_gradients({"layers": [{}]}, parameters)
    assert_close(optimizer.state["layers"][2]["weight"]["m"], 0.1 * tree(1)["layers"][2]["weight"])
    assert (optimizer.step.item(), optimizer.apply_gradients({}, parameters)) == (3, {})


@pytest.mark.parametrize("state_dtype", [None, mx.bfloat16])
@pytest.mark.parametrize("rounding", ["stochastic", "nearest"])
def test_mixed_dtypes(backend, state_dtype, rounding):
    moments = {mx.float32: mx.float32, mx.bfloat16: mx.bfloat16, mx.float16: mx.float32}
    moments |= {mx.float64: mx.float64} if backend == "cpu" else {}
    parameters = {"w": [mx.ones(9, dtype) for dtype in moments]}
    optimizer = ax.optimizers.SGD(0.5, 0.9, state_dtype=state_dtype, rounding=rounding)
    for gradient in (mx.float32, mx.float16):
        optimizer.state = {"step": optimizer.step}
        new = optimizer.apply_gradients({"w": [mx.full(9, 3, gradient)] * len(moments)}, parameters)
        assert [(a.dtype, a.tolist()) for a in new["w"]] == [(d, [-0.5] * 9) for d in moments]
        assert [s["v"].dtype for s in optimizer.state["w"]] == [
            state_dtype or d for d in moments.values()
        ]


@pytest.mark.parametrize("name", ARGUMENTS)
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_a_skipped_step_changes_nothing_but_the_count(backend, name, bad):
    def make():
        rate = optim.linear_schedule(0.1, 0.01, 5)
        return getattr(ax.optimizers, name)(rate, **ARGUMENTS[name], skip_nonfinite=True)

    skipping, plain = make(), make()
    parameters = run(skipping, tree(0, mx.bfloat16), range(2))
    state = [parameters, skipping.state]
    before = tree_map(lambda a: a, state)
    update = mx.compile(
        lambda g: parameters.update(skipping.apply_gradients(g, parameters)), state, state
    )
    update(tree(1) | {"scale": mx.array(bad)})
    assert (skipping.skipped.item(), np.isfinite(skipping.grad_norm.item())) == (1, False)
    before[1] |= {"skipped": skipping.skipped, "grad_norm": skipping.grad_norm}
    assert_same_trees(state, before)
    assert_same_trees(
        run(skipping, parameters, range(2, 4)), run(plain, tree(0, mx.bfloat16), range(4))
    )


@pytest.mark.large
@pytest.mark.parametrize("transform", [mx.compile, lambda f, *_: f], ids=["compiled", "plain"])
@pytest.mark.shortcuts
def test_it_updates_in_place(backend, transform):
    parameters, gradients = (
        {"w": [mx.full((1 << 17,), i, mx.bfloat16) for i in range(8)]} for _ in "ab"
    )
    optimizer = ax.optimizers.AdamW(0.1, max_norm=1.0, skip_nonfinite=True)
    optimizer.init(parameters)
    state = [parameters, optimizer.state]
    update = transform(
        lambda g: parameters.update(optimizer.apply_gradients(g, parameters)), state, state
    )
    update(gradients)
    mx.eval(state)
    assert peak_bytes_of(lambda: update(gradients) or state) < 0.05 * 4 * 8 * (2 << 17)


W = mx.ones((2, 3))


@pytest.mark.parametrize(
    ("gradient", "parameter", "state", "error", "message"),
    [
        ({"b": W}, {"a": W}, {}, ValueError, "z.0.b has a gradient, but there is no such"),
        ({"a": W[0]}, {"a": W}, {}, ValueError, r"the gradient of z.0.a has the shape \(3,\)"),
        ({"a": 1.0}, {"a": W}, {}, TypeError, "the gradient of z.0.a must be an array"),
        (
            {"a": W},
            {"a": W.astype(mx.uint32)},
            {},
            TypeError,
            "the parameter z.0.a must have a real",
        ),
        ({"a": W}, {"a": W}, {"a": {"m": W, "v": W.T}}, ValueError, "the state v of z.0.a has"),
        (
            {"a": W},
            {"a": W},
            {"a": {"v": W}},
            ValueError,
            "the state of z.0.a must be a dict with m",
        ),
    ],
)
def test_bad_trees_change_nothing(gradient, parameter, state, error, message):
    optimizer = ax.optimizers.Adam(optim.cosine_decay(1, 9), max_norm=1)
    optimizer.state["z"] = [state]
    parameters = {"first": W, "z": [parameter]}
    before = flat(optimizer.state, parameters)
    with pytest.raises(error, match=rf"^\[Adam\] {message}"):
        optimizer.update(parameters, {"first": W, "z": [gradient]})
    assert {k: id(a) for k, a in flat(optimizer.state, parameters).items()} == {
        k: id(a) for k, a in before.items()
    }


@pytest.mark.parametrize(
    ("keyword", "value", "error"),
    [
        ("max_norm", -1, ValueError),
        ("max_norm", np.nan, ValueError),
        ("max_norm", "1", TypeError),
        ("group", 2, TypeError),
        ("skip_nonfinite", "no", TypeError),
        ("rounding", "up", ValueError),
        ("state_dtype", mx.int8, TypeError),
        ("seed", 0.5, TypeError),
        ("max_nrom", 1, TypeError),
    ],
)
def test_bad_keywords(keyword, value, error):
    with pytest.raises(error, match=keyword):
        ax.optimizers.Lion(0.1, **{keyword: value})


def test_what_would_be_lost_in_silence_is_refused():
    with pytest.raises(TypeError, match="apply_single would never be called"):
        type("Own", (ax.optimizers.SGD,), {"apply_single": lambda *_: W})
    with pytest.raises(ValueError, match="no parameter can be named step"):
        ax.optimizers.SGD(1).apply_gradients({"step": W}, {"step": W})
    with pytest.raises(ValueError, match="state must be a dict with an array for step"):
        ax.optimizers.SGD(1).state = {"layers.0.m": W}
