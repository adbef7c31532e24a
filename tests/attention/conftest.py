import pytest

from mlx_axpby._attention import blocks, ways


@pytest.fixture
def small_blocks(monkeypatch):
    """Of 16 queries, and of one row."""
    monkeypatch.setattr(blocks, "UNIT", 8)
    monkeypatch.setattr(blocks, "MOST_QUERIES", dict.fromkeys(blocks.MOST_QUERIES, 16))
    monkeypatch.setattr(blocks, "CPU_BYTES", 20_000)
    monkeypatch.setattr(blocks, "_gpu_bytes", lambda: 20_000)


@pytest.fixture
def decide_as(monkeypatch):
    """Takes a GPU's decisions on the CPU, where MLX's op is its decomposition."""
    return lambda backend: monkeypatch.setattr(ways, "backend_of", lambda device: backend)
