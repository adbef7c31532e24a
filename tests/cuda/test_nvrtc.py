"""Every CUDA kernel compiles, and the disk cache is only ever a short cut. No GPU is needed."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tools.families import FAMILIES, constants_of, entry_points, flatten

pytestmark = pytest.mark.toolchain

ELF = b"\x7fELF"
#: A float32 axpby of dense arrays.
MAP = {"inputs": 2, "domain": 10, "width": 4, "numbers": 2, "steps": 1, "outputs": 1, "results": 4}
CONSTANTS = {0: 0xAA, 1: 0x22, 2: 0xA0000, 3: 0x30000, 4: 1 << 24 | 3 << 18 | 2 << 12 | 1 << 6}
CONSTANTS |= {constants_of("map")[name]: value for name, value in MAP.items()}
KERNEL = ["90", "map", "map_contiguous", *(str(CONSTANTS.get(i, 0)) for i in range(64))]
WIDTH = 3 + constants_of("map")["width"]


@pytest.fixture(scope="module")
def compile_kernel(tmp_path_factory):
    from tools.cuda.build import build

    program = build(tmp_path_factory.mktemp("nvrtc"))

    def run(*words, cache=""):
        environment = os.environ | {"AXPBY_CACHE_DIR": str(cache)}
        done = subprocess.run([program, *words], env=environment, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    return run


def test_every_kernel_compiles(compile_kernel):
    """For an H100 and the newest card; and one of each family for the oldest and the others."""
    entries = [(family, name) for family in FAMILIES for name in entry_points(family)]
    jobs = [(architecture, *entry) for architecture in ("90", "121") for entry in entries]
    firsts = [(family, entry_points(family)[0]) for family in FAMILIES]
    jobs += [(each, *entry) for each in ("75", "100", "103", "110", "120") for entry in firsts]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        assert all(image.startswith(ELF) for image in pool.map(lambda j: compile_kernel(*j), jobs))


def test_a_cached_kernel_is_not_compiled_again(compile_kernel, tmp_path):
    image = compile_kernel(*KERNEL, cache=tmp_path)
    (entry,) = tmp_path.iterdir()
    written = entry.stat().st_mtime_ns
    assert compile_kernel(*KERNEL, cache=tmp_path) == image
    assert entry.stat().st_mtime_ns == written


def test_the_architecture_and_the_constants_are_in_the_key(compile_kernel, tmp_path):
    kernels = [KERNEL, ["80", *KERNEL[1:]], [*KERNEL[:WIDTH], "8", *KERNEL[WIDTH + 1 :]]]
    assert len({compile_kernel(*kernel, cache=tmp_path) for kernel in kernels}) == 3
    assert len(list(tmp_path.iterdir())) == 3


def test_a_familys_source_leaves_out_those_that_it_does_not_use():
    """The cache's key is a digest of this source, so it outlives a change to them."""
    source = flatten("cuda", "map")
    assert "map_contiguous" in source
    assert [name for name in entry_points("loss") if name in source] == []


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-9], lambda b: b[:-200] + b"?" + b[-199:], lambda b: b[::-1]],
)
def test_a_damaged_entry_is_replaced(compile_kernel, tmp_path, damage):
    compile_kernel(*KERNEL, cache=tmp_path)
    (entry,) = tmp_path.iterdir()
    damaged = damage(entry.read_bytes())
    entry.write_bytes(damaged)
    image = compile_kernel(*KERNEL, cache=tmp_path)
    assert image.startswith(ELF)
    assert entry.read_bytes() != damaged
    assert entry.read_bytes().endswith(image)


def test_a_cache_that_cannot_be_written_does_no_harm(compile_kernel, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "locked").mkdir(mode=0o500)
    for cache in [tmp_path / "file/below", tmp_path / "locked"]:
        assert compile_kernel(*KERNEL, cache=cache).startswith(ELF)


def test_processes_can_share_a_cache(compile_kernel, tmp_path):
    with ThreadPoolExecutor(6) as pool:
        images = set(pool.map(lambda _: compile_kernel(*KERNEL, cache=tmp_path), range(6)))
    assert compile_kernel(*KERNEL, cache=tmp_path) in images
    assert all(image.startswith(ELF) for image in images)
    assert len(list(tmp_path.iterdir())) == 1
