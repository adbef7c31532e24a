"""The C++ keeps to the layout that docs/architecture.md describes."""

import re

import pytest

from tools.families import LISTED, SOURCE

#: A layer includes only itself and those before it.
LAYERS = ["math", "core", "runtime", "families"]
TEXTS = {
    path.relative_to(SOURCE).as_posix(): path.read_text(encoding="utf-8")
    for path in SOURCE.rglob("*")
    if path.suffix in (".h", ".cpp")
}
GPU_CODE = re.compile(r"math/|runtime/gpu/kernels/|.*/(constants|dialect|params|kernels\w*)\.h")
ROLES = "binding op primitive gradient plan cpu loops gpu kernels params".split()  # noqa: SIM905


def rank(name):
    folder = name.partition("/")[0]
    return LAYERS.index(folder) if folder in LAYERS else len(LAYERS)


def wrong_includes(name, text):
    def is_wrong(header):
        if header == "mlx/backend/metal/metal.h":  # a public one
            return False
        if header.startswith("mlx/backend/") or header.endswith("_impl.h"):
            return not name.startswith("core/internals/")
        if GPU_CODE.match(name) and not GPU_CODE.match(header):
            return True
        return not header.startswith("mlx/") and rank(header) > rank(name)

    return list(filter(is_wrong, re.findall(r'^#include "(.+?)"', text, re.MULTILINE)))


def families_named(text):
    """In its identifiers, whether spelt ReduceJob, kReduceRun, AX_REDUCE_KERNELS or reduce_32."""
    code = re.sub(r'//.*|/\*.*?\*/|"(?:\\.|[^"\\])*"|(std|mx)::\w+|#include <\w+>', "", text)
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", code)} & {*LISTED}


def test_includes_point_one_way():
    assert {name: wrong for name in TEXTS if (wrong := wrong_includes(name, TEXTS[name]))} == {}


def test_the_core_and_the_runtime_name_no_family():
    shared = [name for name in TEXTS if name.startswith(("core/", "runtime/"))]
    assert {name: named for name in shared if (named := families_named(TEXTS[name]))} == {}


def test_the_list_has_every_family_and_each_has_the_same_files():
    assert {path.name for path in SOURCE.glob("families/*") if path.is_dir()} == {*LISTED}
    names = [path.stem for path in SOURCE.glob("families/*/*")]
    assert [name for name in names if name.partition("_")[0] not in ROLES] == []


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("math/exp.h", "core/dims.h"),
        ("core/dims.h", "runtime/cpu/pool.h"),
        ("runtime/backend.h", "families/map/plan.h"),
        ("families/map/kernels.h", "families/map/plan.h"),
        ("families/map/cpu.cpp", "mlx/backend/cpu/encoder.h"),
    ],
)
def test_a_wrong_include_is_found(name, header):
    assert wrong_includes(name, f'#include "{header}"') == [header]


@pytest.mark.parametrize("code", ["ReduceJob job;", "kReduceRun", "AX_REDUCE_KERNELS", "reduce_32"])
def test_a_familys_name_is_found(code):
    assert families_named(f"std::map<int, int> a;  // a loss\n{code}") == {"reduce"}
