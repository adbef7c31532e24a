"""What the build makes of pyproject.toml on machines other than this one."""

import re
import runpy
import sys

import pytest
from scikit_build_core.builder.macos import get_macosx_deployment_target
from scikit_build_core.settings import skbuild_overrides
from scikit_build_core.settings.skbuild_read_settings import SettingsReader

from processes import ROOT


def settings():
    return SettingsReader.from_file(ROOT / "pyproject.toml", state="wheel").settings


@pytest.fixture
def _on_a_mac(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr("platform.mac_ver", lambda: ("15.1", (), "arm64"))


@pytest.mark.usefixtures("_on_a_mac")
def test_the_wheels_tag_is_the_macos_that_the_metallib_needs(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "cmake")
    needed = runpy.run_path(str(ROOT / "cmake/metallib.py"))["TARGET"].partition("=")[2]
    lower = {"MACOSX_DEPLOYMENT_TARGET": "11.0"}
    tag = get_macosx_deployment_target(arm=True, cmake_defines=settings().cmake.define, env=lower)
    assert f"{tag.major}.{tag.minor}" == needed
    workflow = (ROOT / ".github/workflows/ci.yml").read_text(encoding="utf-8")
    assert re.search(rf"runner: .*\bmacos-{tag.major}\b", workflow)


@pytest.mark.usefixtures("_on_a_mac")
def test_the_environment_can_require_the_metallib(monkeypatch):
    monkeypatch.delenv("AXPBY_REQUIRE_METALLIB", raising=False)
    assert settings().cmake.define["AXPBY_REQUIRE_METALLIB"] in ("OFF", "FALSE")
    monkeypatch.setenv("AXPBY_REQUIRE_METALLIB", "ON")
    assert settings().cmake.define["AXPBY_REQUIRE_METALLIB"] in ("ON", "TRUE")


def test_free_threaded_python_is_refused(monkeypatch):
    assert not settings().fail
    monkeypatch.setattr(skbuild_overrides, "get_abi_flags", lambda: "t")
    assert settings().fail
    assert "free-threaded Python" in settings().messages.after_failure


@pytest.fixture
def provider(monkeypatch):
    """As in an isolated build, where no MLX is installed yet."""
    monkeypatch.setattr("importlib.metadata.distributions", lambda name: [])
    monkeypatch.delenv("AXPBY_MLX", raising=False)
    monkeypatch.delenv("AXPBY_NANOBIND", raising=False)
    return runpy.run_path(str(ROOT / "cmake/mlx_release.py"))


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, ["mlx[cpu]==0.32.5", "nanobind==3.1.0"]),
        ({"AXPBY_MLX": "0.32.4"}, ["mlx[cpu]==0.32.4", "nanobind==3.1.0"]),
        ({"AXPBY_MLX": "0.100.0"}, ["mlx[cpu]==0.100.0", "nanobind>=3.1"]),
        ({"AXPBY_MLX": "1.0", "AXPBY_NANOBIND": "4.0"}, ["mlx[cpu]==1.0", "nanobind==4.0"]),
    ],
)
def test_the_release_of_mlx(provider, monkeypatch, environment, expected):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert provider["get_requires_for_dynamic_metadata"]({}) == expected


def test_a_release_that_cannot_be_built_for_is_refused(provider, monkeypatch):
    monkeypatch.setenv("AXPBY_MLX", "0.32.3")
    with pytest.raises(SystemExit, match=r"needs MLX 0\.32\.4 or later"):
        provider["release"]()
    monkeypatch.undo()
    monkeypatch.setenv("AXPBY_MLX", "0.40.0")
    with pytest.raises(SystemExit, match=r"this build would use MLX 0\.32"):
        provider["release"]()
