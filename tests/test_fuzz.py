"""Half a minute of the fuzzers. `make fuzz` runs them for ten minutes."""

import pytest

from fuzz import fuzz

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def run(name, first, count):
    """The few cases that cannot be judged are stacks which MLX refuses, whatever op is in them."""
    outcomes = fuzz([name], range(first, first + count))
    assert outcomes[f"{name}: agree"] >= 0.8 * count, outcomes
    return outcomes


@pytest.mark.parametrize("first", range(0, 120, 20))
def test_random_graphs(backend, first):
    assert run("graphs", first, 20).keys() == {"graphs: agree"}


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_fused_functions(backend, first):
    assert run("functions", first, 50 if backend == "cpu" else 15).keys() == {"functions: agree"}


@pytest.mark.parametrize("first", range(0, 1200, 100))
def test_random_stacks_of_transforms(backend, first):
    # On a GPU, MLX compiles a kernel for each new graph.
    assert "stacks: at a kink, or not finite" not in run(
        "stacks", first, 40 if backend == "cpu" else 12
    )


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_stacks_over_chunked_losses(backend, first):
    assert run("chunks", first, 16 if backend == "cpu" else 8).keys() == {"chunks: agree"}
