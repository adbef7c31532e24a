import pytest

from mlx_axpby import _patch


@pytest.fixture
def as_on_metal(monkeypatch):
    monkeypatch.setattr(_patch, "on_metal", lambda: True)
