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
