"""Saved state, which every later release must open and go on from with the same bits."""

from pathlib import Path

import mlx.core as mx
import mlx.optimizers as optim
import numpy as np
import pytest
from mlx.utils import tree_flatten, tree_map, tree_unflatten

import mlx_axpby as ax
from optimizers.runs import ARGUMENTS, assert_same_trees, flat, run, tree
from processes import launch_two

#: `state` and `parameters` are after steps 0 and 1 of `make`, and `next` after steps 2 and 3.
#: These files are never made again.
SAVED = Path(__file__).with_name("saved")
each_optimizer = pytest.mark.parametrize("name", ARGUMENTS)


def make(name):
    return getattr(ax.optimizers, name)(2**-7, **ARGUMENTS[name], skip_nonfinite=True, seed=5)


def start():
    parameters = tree(0, mx.bfloat16)
    parameters["layers"][2] = tree_map(lambda a: a.astype(mx.float16), parameters["layers"][2])
    return parameters | {"scale": parameters["scale"].astype(mx.float32)}


def through_a_file(state, folder):
    mx.save_safetensors(folder / "state.safetensors", dict(tree_flatten(state)))
    return tree_unflatten(mx.load(folder / "state.safetensors"))


@each_optimizer
def test_the_state_of_the_first_release(backend, name):
    saved, optimizer = tree_unflatten(mx.load(SAVED / f"{name}.safetensors")), make(name)
    optimizer.state = saved["state"]
    parameters = run(optimizer, saved["parameters"], range(2, 4))
    # The order of the norm's sum is the device's.
    norm, saved_norm = (state.pop("grad_norm") for state in (optimizer.state, saved["next"][1]))
    assert norm.item() == pytest.approx(saved_norm.item())
    assert_same_trees([parameters, optimizer.state], saved["next"])


@each_optimizer
def test_a_resumed_run_is_the_same_run(backend, name, tmp_path):
    def scheduled():
        return getattr(ax.optimizers, name)(
            optim.cosine_decay(0.01, 9), **ARGUMENTS[name], max_norm=2
        )

    whole, first, second = scheduled(), scheduled(), scheduled()
    parameters = run(first, start(), range(3))
    second.state = through_a_file(first.state, tmp_path)
    assert_same_trees(
        [run(second, parameters, range(3, 6)), second.state],
        [run(whole, start(), range(6)), whole.state],
    )


def test_state_that_is_assigned_after_compiling_takes_effect():
    trained, optimizer, gradients = make("Adam"), make("Adam"), tree(9)
    parameters = run(trained, tree(0), range(2))
    step = mx.compile(
        lambda g: optimizer.apply_gradients(g, parameters), optimizer.state, optimizer.state
    )
    step(gradients)
    optimizer.state = trained.state
    assert_same_trees(step(gradients), trained.apply_gradients(gradients, parameters))


@each_optimizer
def test_the_state_of_mlx_loads(backend, name, tmp_path):
    theirs, ours = getattr(optim, name)(2**-7, **ARGUMENTS[name]), make(name)
    parameters = run(theirs, tree(0), range(2))
    ours.state = through_a_file(theirs.state, tmp_path)
    found, expected = (flat(run(each, parameters, [2])) for each in (ours, theirs))
    for path, a in found.items():
        np.testing.assert_allclose(a, expected[path], 1e-6, 1e-6)
    # Its float32 moments are not narrowed for bfloat16 parameters.
    run(ours, tree(0, mx.bfloat16), [3])
    assert {a.dtype for a in flat(ours.state["layers"]).values()} == {mx.float32}


RANK = """
import mlx.core as mx, mlx.nn as nn, mlx_axpby as ax

mx.set_default_device(mx.cpu)
group = mx.distributed.init(strict=True)
mx.random.seed(group.rank())
whole, shard = ax.optimizers.AdamW(1e-3), ax.optimizers.SGD(1, max_norm=1, group=group)
parameters = {"w": mx.ones(999, mx.bfloat16)}
for _ in range(5):
    gradients = nn.average_gradients({"w": mx.random.normal((999,))})
    parameters = whole.apply_gradients(gradients, parameters)
ours, theirs = mx.distributed.all_gather(parameters["w"][None])
shard.apply_gradients({"w": mx.array(3.0 + group.rank())}, {"w": mx.array(0.0)})
equal, moved = mx.array_equal(ours, theirs).item(), (ours != 1).any().item()
print(f"equal {equal} {moved} {shard.grad_norm.item()}")
"""


def test_two_ranks_stay_equal(tmp_path):
    (tmp_path / "rank.py").write_text(RANK)
    assert launch_two(tmp_path / "rank.py").count("equal True True 5.0") == 2


@pytest.mark.parametrize("initialised", [True, False])
def test_a_compiled_step_takes_a_state_in_any_order(backend, initialised):
    optimizer = ax.optimizers.SGD(1.0, momentum=0.9)
    zeros = {"b": mx.zeros(1), "a": mx.zeros(1)}
    if initialised:
        optimizer.init(zeros)

    def update(parameters):
        return optimizer.apply_gradients(tree_map(mx.zeros_like, parameters), parameters)

    step = mx.compile(update, optimizer.state, optimizer.state)
    mx.eval(step(zeros), step(zeros))
    entries = [("step", optimizer.step), ("a", {"v": mx.ones(1)}), ("b", {"v": 100 * mx.ones(1)})]
    parameters = zeros
    for order in [entries, entries[::-1]]:
        optimizer.state = dict(order)
        parameters = step(parameters)
    assert [parameters[key].item() for key in "ab"] == pytest.approx([-1.8, -180])


KEYS = {
    "numbers": {"blocks": {str(i): (3,) for i in [10, 2, 0, 1]}},
    "at the top": {"0": (3,), "w": (3,)},
    "padded": {"blocks": {"007": (3,), "01": {"w": (3,)}}},
    "dotted": {"layers.10.w": (3,), "layers.2.w": (3,), "layers.2.b": (3,), "layers_0": (3,)},
}


@pytest.mark.parametrize("compiles", [False, True], ids=["plain", "compiled"])
@pytest.mark.parametrize("shapes", KEYS.values(), ids=KEYS)
def test_keys_that_loading_nests_otherwise(tmp_path, shapes, compiles):
    optimizer = ax.optimizers.AdamW(0.1)

    def update(parameters, seed):
        return optimizer.apply_gradients(
            tree_map(lambda p: mx.sin(p * seed), parameters), parameters
        )

    step = mx.compile(update, optimizer.state, optimizer.state) if compiles else update
    first = tree_map(lambda a: a + mx.random.normal(a.shape), tree(0, shapes=shapes))
    middle = step(step(first, mx.array(1.0)), mx.array(2.0))
    saved = through_a_file(optimizer.state, tmp_path)
    mx.eval(saved)
    expected = step(middle, mx.array(3.0)), dict(tree_flatten(optimizer.state))
    optimizer.state = saved
    assert_same_trees(step(middle, mx.array(3.0)), expected[0])
    assert len(tree_flatten(optimizer.state)) == len(expected[1])
    optimizer.state = saved
    optimizer.init(middle)
    assert_same_trees([step(middle, mx.array(3.0)), optimizer.state], expected)


@pytest.mark.parametrize("number", [np.float32, np.float64])
@each_optimizer
def test_settings_may_be_numpys(name, number):
    settings = {
        "Adam": {"betas": (0.5, 0.75), "eps": 0.25, "bias_correction": True},
        "AdamW": {"betas": [0.5, 0.75], "weight_decay": 0.25, "bias_correction": True},
        "SGD": {"momentum": 0.5, "dampening": 0.25, "weight_decay": 0.25},
        "Lion": {"betas": (0.5, 0.75), "weight_decay": 0.25},
    }[name] | {"learning_rate": 0.125, "max_norm": 2.0}
    converted = {k: v if isinstance(v, bool) else number(v) for k, v in settings.items()}
    found, expected = (
        run(getattr(ax.optimizers, name)(**each), tree(0), range(2))
        for each in (converted, settings)
    )
    assert_same_trees(found, expected)
