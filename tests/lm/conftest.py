import mlx.core as mx
import pytest

from mlx_axpby import _patch


@pytest.fixture
def uncompiled():
    """For whole models: MLX's compiler for the CPU would take most of the time."""
    mx.disable_compile()
    yield
    mx.enable_compile()


@pytest.fixture
def as_on_metal(monkeypatch):
    monkeypatch.setattr(_patch, "on_metal", lambda: True)
