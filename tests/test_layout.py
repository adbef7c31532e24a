"""The C++ keeps to the layout that docs/architecture.md describes."""

import re

import pytest

from tools.families import LISTED, SOURCE

#: A layer includes only itself and those before it, so there is no cycle.
LAYERS = ["math/", "core/", "runtime/", "graph/", "families/constants.h"]
LAYERS += [*(f"families/{name}/" for name in LISTED), "bindings/"]
TEXTS = {
    path.relative_to(SOURCE).as_posix(): path.read_text(encoding="utf-8")
    for path in SOURCE.rglob("*")
    if path.suffix in (".h", ".cpp")
}
GPU_CODE = re.compile(r"math/|runtime/gpu/kernels/|.*/(constants|dialect|params|kernels\w*)\.h")


def rank(name):
    return next(place for place, layer in enumerate(LAYERS) if name.startswith(layer))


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


def test_includes_point_one_way():
    assert {name: wrong for name in TEXTS if (wrong := wrong_includes(name, TEXTS[name]))} == {}


def test_the_list_has_every_family():
    assert {path.name for path in SOURCE.glob("families/*") if path.is_dir()} == {*LISTED}


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("math/exp.h", "core/dims.h"),
        ("core/dims.h", "runtime/cpu/pool.h"),
        ("runtime/backend.h", "families/map/plan.h"),
        ("graph/chunks.cpp", "families/arithmetic/arithmetic.h"),
        ("families/map/plan.h", "families/reduce/plan.h"),
        ("families/arithmetic/unary.cpp", "families/fuse/compiler.h"),
        ("families/map/kernels.h", "families/map/plan.h"),
        ("families/map/cpu.cpp", "mlx/backend/cpu/encoder.h"),
    ],
)
def test_a_wrong_include_is_found(name, header):
    assert wrong_includes(name, f'#include "{header}"') == [header]
