"""Stands in for Apple's `c++`: zig compiles, since it carries macOS's C headers, and lld links.

Links are strict, as on a Mac. Only the C++ library, of which there is no copy here, is taken on
trust; its headers refuse what macOS 14 lacks.
"""

import os
import re
import sys
from pathlib import Path

import ziglang

from tools.metal.toolchain import clang, llvm, run

HERE = Path(__file__).parent
ZIG = Path(ziglang.__file__).parent

# Mangled names in std:: or __cxxabiv1::, the types of the language, new, delete and exceptions.
_IN_LIBCXX = re.compile(
    r"__Z(T[VIST]|Thn?\d+_|Tv0_n\d+_)?N?K?(St|10__cxxabiv1)|__ZTIP?K?[a-z]$|__Z(nw|na|dl|da)"
    r"|___(cxa_|gxx_personality|dynamic_cast)"
)


def _compile(arguments: list[str]) -> list[str]:
    lib = ZIG / "lib"
    folders = ["libcxx/include", "libcxxabi/include", "include", "libc/include/any-darwin-any"]
    features = "THREADS MONOTONIC_CLOCK FILESYSTEM RANDOM_DEVICE LOCALIZATION UNICODE TERMINAL"
    features += " WIDE_CHARACTERS VENDOR_AVAILABILITY_ANNOTATIONS"
    return [
        *(str(ZIG / "zig"), "clang", "--driver-mode=g++", "--target=arm64-apple-macos14"),
        *("-Xclang", "-fno-cxx-modules"),  # as in Apple's clang; its headers expect that
        *("-nostdinc", "-D_LIBCPP_ABI_VERSION=1", "-D_LIBCPP_ABI_NAMESPACE=__1"),
        *("-D_LIBCPP_PSTL_BACKEND_SERIAL", "-D_LIBCPP_HARDENING_MODE=_LIBCPP_HARDENING_MODE_NONE"),
        "-D_LIBCPP_ASSERTION_SEMANTIC_DEFAULT=_LIBCPP_ASSERTION_SEMANTIC_IGNORE",
        *(f"-D_LIBCPP_HAS_{feature}=1" for feature in features.split()),
        *(f"-isystem{lib / folder}" for folder in folders),
        f"-isystem{HERE / 'include'}",
        *arguments,
    ]


def _link(arguments: list[str]) -> list[str]:
    objects = [argument for argument in arguments if argument.endswith((".o", ".a"))]
    wanted = set(run(llvm("llvm-nm"), "--undefined-only", "-j", *objects).split())
    # lld cannot read this list of exports itself: it names architectures that are too new.
    libc = set(re.findall(r"[\w$]+", (ZIG / "lib/libc/darwin/libSystem.tbd").read_text()))
    provided = {s for s in wanted if s in libc or _IN_LIBCXX.match(s)} | {"dyld_stub_binder"}
    return [
        *(clang(), "--target=arm64-apple-macos14", "-nostdlib", f"-L{HERE / 'lib'}"),
        *("-fuse-ld=lld", f"--ld-path={llvm('ld64.lld', 'lld')}"),
        *arguments,
        *(f"-Wl,-U,{symbol}" for symbol in sorted(provided)),
    ]


if __name__ == "__main__":
    given = sys.argv[1:]
    links = "-c" not in given and any(argument.endswith(".o") for argument in given)
    command = _link(given) if links else _compile(given)
    os.execv(command[0], command)
