"""CMake's macOS branch builds the whole extension for arm64, against the real libmlx.dylib."""

import json
import re
from pathlib import Path

import pytest

from tools.families import FAMILIES, kernels_of
from tools.metal import macos
from tools.metal.emulator import METALLIB
from tools.metal.toolchain import SOURCE, CompileError, llvm, run, with_headers

# The tests share one build folder, so one worker must run them all.
pytestmark = [pytest.mark.toolchain, pytest.mark.xdist_group("macos")]

LAUNCHER = "libaxpby_metal.so"


@pytest.fixture(scope="module")
def build():
    return macos.Build()


@pytest.fixture(scope="module")
def package(build, tmp_path_factory):
    """The installed folder. A symbol that no library exports fails the link."""
    prefix = tmp_path_factory.mktemp("installed")
    build.configure()
    build.install(prefix)
    return prefix / "mlx_axpby"


def binaries(package):
    return [next(package.glob("_ext.*")), package / LAUNCHER]


def test_binaries_are_for_macos_14_and_find_mlx(package):
    for binary in binaries(package):
        headers = run(llvm("llvm-objdump"), "--macho", "--private-headers", binary)
        for expected in ("ARM64", "minos 14.0", "@rpath/libmlx.dylib", "@loader_path/../mlx/lib"):
            assert expected in headers


def test_nothing_of_mlx_or_metal_is_left_to_look_up(package):
    for binary in binaries(package):
        imports = run(llvm("llvm-nm"), "-m", "--undefined-only", binary).splitlines()
        assert any("from libmlx" in line for line in imports)
        unresolved = [line for line in imports if "dynamically looked up" in line]
        ours = ("_ZN3mlx", "_ZNK3mlx", "_ZN3MTL", "_ZN2NS", "_ZN2ax", "_objc")
        assert [line for line in unresolved if any(name in line for name in ours)] == []


def test_launcher_exports_its_factory(package):
    exports = run(llvm("llvm-nm"), "-j", "--extern-only", "--defined-only", package / LAUNCHER)
    assert "_axpby_make_launcher" in exports.split()


def test_metallib_lies_where_the_launcher_looks(package):
    assert (package / METALLIB).exists()
    assert METALLIB.encode() in (package / LAUNCHER).read_bytes()


@pytest.mark.usefixtures("package")
def test_flags_of_the_metal_compiler(build):
    *compilations, linking = build.metal_calls()
    assert sorted(Path(call[call.index("-c") + 1]).stem for call in compilations) == sorted(
        FAMILIES
    )
    for compiling in compilations:
        assert {"-std=metal3.1", "-fno-fast-math", "-ffp-contract=off", f"-I{SOURCE}"} <= set(
            compiling
        )
        assert "-ffast-math" not in compiling
        assert "-mmacosx-version-min=14.0" in set(compiling) & set(linking)


@pytest.mark.usefixtures("package")
def test_flags_of_the_host_compiler(build):
    entries = json.loads((build.folder / "compile_commands.json").read_text())
    commands = {e["command"] for e in entries if Path(e["file"]).is_relative_to(SOURCE)}
    assert any("-DAX_ISA=neon" in command for command in commands)
    for command in commands:
        assert {"-ffp-contract=off", "-DNDEBUG", "-mmacosx-version-min=14.0"} <= {*command.split()}


@pytest.mark.usefixtures("package")
@pytest.mark.parametrize("target", ["metallib.h", "metal_source.cpp"])
def test_a_change_to_any_header_rebuilds(build, target):
    for root in [SOURCE / "runtime/metal/dialect.h", *map(kernels_of, FAMILIES)]:
        assert set(with_headers(root, [SOURCE])) <= build.inputs_of(target)


@pytest.mark.usefixtures("package")
def test_symbol_that_mlx_does_not_export(build, tmp_path):
    mlx = macos.mlx_for_macos()
    source, compiled = Path(__file__).parent / "fixtures/unexported.cpp", tmp_path / "planted.o"
    run(build.compiler, "-std=c++20", f"-I{mlx}/include", "-c", source, "-o", compiled)
    with pytest.raises(CompileError, match="undefined symbol: mlx::core::collapse_contiguous_dims"):
        run(build.compiler, "-bundle", compiled, mlx / "lib/libmlx.dylib", "-o", tmp_path / "out")


@pytest.mark.usefixtures("package")
def test_without_a_metal_compiler(build, tmp_path):
    """The folder still holds the metallib of the build before, which must not be installed."""
    build.configure("missing")
    assert re.search("no Metal compiler.* compiled at run time", build.install(tmp_path))
    assert not list(tmp_path.rglob("*.metallib"))
    launcher = (tmp_path / "mlx_axpby" / LAUNCHER).read_bytes()
    assert METALLIB.encode() not in launcher
    assert b"#include <metal_stdlib>" in launcher


@pytest.mark.usefixtures("package")
def test_a_family_that_is_refused_leaves_the_others_in_the_metallib(build, tmp_path):
    build.configure("fails")
    said = r"a complaint\s+warning: The Metal compiler failed.* compiled at run time"
    assert re.search(said, build.install(tmp_path))
    linked = {Path(word).stem for word in build.metal_calls()[-1] if word.endswith(".air")}
    assert linked == set(FAMILIES) - {"tree"}
    assert (tmp_path / "mlx_axpby" / METALLIB).exists()
    assert METALLIB.encode() in (tmp_path / "mlx_axpby" / LAUNCHER).read_bytes()


@pytest.mark.usefixtures("package")
@pytest.mark.parametrize(
    ("metal", "said"), [("fails", "compiler failed"), ("missing", "no Metal compiler")]
)
def test_a_whole_metallib_can_be_required(build, tmp_path, metal, said):
    build.configure(metal, requires_metallib=True)
    with pytest.raises(CompileError, match=f"{said}.* the build stops"):
        build.install(tmp_path)
