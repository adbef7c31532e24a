"""A few seconds of the fuzzer. `make fuzz` runs it for ten minutes."""

import pytest

from fuzz import fuzz


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("first", range(0, 120, 20))
def test_random_graphs(backend, first):
    fuzz(range(first, first + 20))
