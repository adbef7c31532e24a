import pytest

from mlx_axpby._attention import tiling, ways


@pytest.fixture
def small_blocks(monkeypatch):
    """Of 16 queries, and of one row."""
    monkeypatch.setattr(tiling, "UNIT", 8)
    monkeypatch.setattr(tiling, "MOST_QUERIES", dict.fromkeys(tiling.MOST_QUERIES, 16))
    monkeypatch.setattr(tiling, "block_bytes", lambda: 20_000)


@pytest.fixture
def decide_as(monkeypatch):
    """Takes a GPU's decisions on the CPU, where MLX's op is its decomposition."""
    return lambda backend: monkeypatch.setattr(ways, "backend_of", lambda device: backend)
