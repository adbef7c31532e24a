"""What stochastic rounding does for an optimizer."""

import re

import mlx.core as mx
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import to_numpy
from optimizers.runs import assert_same_trees, run, tree
from processes import ROOT, python

N = 1 << 14


def test_the_noise_differs_by_seed_step_leaf_and_moment(backend):
    """From zeros, each parameter and moment comes half way between two bfloat16."""
    draws = []
    for seed, step in [(0, 0), (0, 1), (0, 2), (1, 0)]:
        optimizer = ax.optimizers.Adam(1 + 2**-8, betas=[0, 0], eps=0, seed=seed)
        optimizer.state["step"] = mx.array(step, mx.uint64)
        zeros = dict.fromkeys("ab", mx.zeros(N, mx.bfloat16))
        new = optimizer.apply_gradients(dict.fromkeys("ab", mx.full(N, 1 + 2**-8)), zeros)
        draws += [new["a"], new["b"], optimizer.state["a"]["m"], optimizer.state["b"]["m"]]
        optimizer.apply_gradients({"a": mx.full(N, (1 + 2**-8) ** 0.5)}, zeros)
        draws.append(optimizer.state["a"]["v"])
    draws = np.array([to_numpy(a) for a in draws])
    assert np.allclose(draws.std(1), 2**-8, rtol=0.01)
    assert np.abs(np.corrcoef(draws) - np.eye(len(draws))).max() < 4.5 / np.sqrt(N)


@pytest.mark.parametrize(("rounding", "decay"), [("stochastic", 0.999**200), ("nearest", 1)])
def test_a_second_moment_decays_and_so_does_a_weight(backend, rounding, decay):
    optimizer = ax.optimizers.AdamW(0.01, weight_decay=0.1, rounding=rounding)
    parameters, zeros = {"w": mx.ones(2048, mx.bfloat16)}, mx.zeros(2048, mx.bfloat16)
    optimizer.state["w"] = {"m": zeros, "v": parameters["w"]}
    for _ in range(200):
        parameters = optimizer.apply_gradients({"w": zeros}, parameters)
        mx.eval(parameters, optimizer.state)
    for a in (parameters["w"], optimizer.state["w"]["v"]):
        assert to_numpy(a).mean() == pytest.approx(decay, abs=2e-3)


def test_the_global_random_state_is_neither_read_nor_advanced(backend):
    results = []
    for seed in (1, 2):
        mx.random.seed(seed)
        results.append(run(ax.optimizers.Adam(1e-3), tree(0, mx.bfloat16), range(2)))
        after = mx.random.uniform().item()
        mx.random.seed(seed)
        assert after == mx.random.uniform().item()
    assert_same_trees(*results)


def test_the_example_learns_as_float32_does(tmp_path):
    script = ROOT / "examples/half_precision.py"
    output = python(script, "--steps=60", cwd=tmp_path, MLX_DISABLE_COMPILE="1").stdout
    shares = {name: float(x) for name, x in re.findall(r"(.*): .* (\S+)% of", output)}
    assert shares["bfloat16, mlx-axpby"] > 95 > 50 > shares["bfloat16, MLX"]
    assert shares["float16, mlx-axpby"] > 95
    assert (tmp_path / "half_precision.png").read_bytes().startswith(b"\x89PNG")
