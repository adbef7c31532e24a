"""Half a minute of the fuzzers. `make fuzz` runs them for ten minutes."""

import pytest

from fuzz import fuzz

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("first", range(0, 120, 20))
def test_random_graphs(backend, first):
    fuzz(["graphs"], range(first, first + 20))


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_fused_functions(backend, first):
    fuzz(["functions"], range(first, first + (50 if backend == "cpu" else 15)))


@pytest.mark.parametrize("first", range(0, 1200, 100))
def test_random_stacks_of_transforms(backend, first):
    # On a GPU, MLX compiles a kernel for each new graph.
    seeds = range(first, first + (40 if backend == "cpu" else 12))
    assert fuzz(["stacks"], seeds)["stacks: agree"] > len(seeds) / 2


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_stacks_over_chunked_losses(backend, first):
    seeds = range(first, first + (16 if backend == "cpu" else 8))
    assert fuzz(["chunks"], seeds)["chunks: agree"] > len(seeds) / 2
