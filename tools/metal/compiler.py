"""Compiles Metal source into an object file for the emulator."""

import re
import subprocess
from pathlib import Path

from tools.metal import instrument
from tools.metal.toolchain import HERE, CompileError, cached, clang, run
from tools.metal.translate import Translation, mend_conditionals, tokens, translate

# No fp64, so `double` is an error.
_EXTENSIONS = "-all,+cl_khr_fp16,+__opencl_c_int64,+__opencl_c_generic_address_space"
_LANGUAGE = (
    *("-x", "clcpp", "-cl-std=clc++2021", "-cl-no-stdinc", "-nostdinc"),
    *("-Xclang", f"-cl-ext={_EXTENSIONS}", "-Wno-gnu-line-marker", "-ferror-limit=0"),
)

_UNDEFINED = "array-bounds,integer-divide-by-zero,signed-integer-overflow,return"
_FRONT_END = (
    *("-Xclang", "-ffake-address-space-map", "-Xclang", "-disable-llvm-passes"),
    *(f"-fsanitize={_UNDEFINED}", f"-fsanitize-trap={_UNDEFINED}", "-fstrict-flex-arrays=3"),
    *("-ftrap-function=emulator_trap", "-Werror=unknown-attributes", "-fno-strict-aliasing"),
    "-fdenormal-fp-math=dynamic",  # or clang turns a test of bits into a comparison with 0
)
# The runtime tells one barrier from another by the chain of return addresses.
_CODE = ("-O1", "-march=native", "-fPIC", "-fno-omit-frame-pointer", "-fno-optimize-sibling-calls")
_NO_COPIES_OF_CALLS = ("-mllvm", "-disable-tail-duplicate", "-mllvm", "-tail-dup-placement=false")

SANITIZE = ("-fsanitize=address", "-fsanitize-address-use-after-return=never", "-g1")

# Hints that change no result. With function constants unknown they would multiply the code.
_HINTS = re.compile(r"__attribute__\(\(always_inline\)\)|^#pragma clang loop .*$", re.MULTILINE)


def preprocess(source: Path | str) -> str:
    """A family's kernels.h, or a file or a string that includes nothing of the project's."""
    command = (clang(), *_LANGUAGE, "-E", "-D__METAL_VERSION__=310", "-isystem", HERE / "include")
    if isinstance(source, str):
        return run(*command, "-", stdin=source)
    if source.name != "kernels.h":
        return run(*command, source)
    return run(*command, "-I", source.parents[2], "-include", "runtime/metal/dialect.h", source)


def front_end(text: str, *flags: str) -> subprocess.CompletedProcess[str]:
    """Runs clang on translated source."""
    command = (clang(), *_LANGUAGE, *flags, "-fdiagnostics-print-source-range-info", "-")
    while True:
        result = subprocess.run(command, input=text, capture_output=True, text=True)
        if result.returncode == 0:
            return result
        text, unmended = mend_conditionals(text, result.stderr), text
        if text == unmended:
            raise CompileError(result.stderr)


def _manifest(translation: Translation) -> str:
    """The definitions that shadow/library.cpp looks up beside the kernels."""
    shared = "__attribute__((weak))"  # by the families of one library
    lines = [f"{shared} unsigned function_constant_{i};" for i in translation.function_constants]
    lines += [f"int max_threads_{k} = {n};" for k, n in translation.kernels.items() if n]
    lines += ["extern char __ehdr_start, _end;"]
    lines += [f"{shared} char* library_image[] = {{&__ehdr_start, &_end}};"]
    return "\n".join(lines)


def inlined_size(source: str) -> int:
    """The instructions that clang makes of the source with its hints left in."""
    flags = ("-Xclang", "-ffake-address-space-map", "-O1", "-S", "-emit-llvm", "-o", "-")
    ir = front_end(translate(preprocess(source)).text, *flags).stdout
    return len(re.findall(r"^  \S", ir, re.MULTILINE))


def compile_kernels(source: Path | str, sanitize: bool = False) -> Path:
    translation = translate(_HINTS.sub("", preprocess(source)))
    code = (*_CODE, *(SANITIZE if sanitize else ()))

    def make(out: Path) -> None:
        emit = (*_FRONT_END, *code, "-S", "-emit-llvm", "-o", "-")
        ir = instrument.instrument(front_end(translation.text, *emit).stdout)
        manifest = out.with_name("manifest.c")
        manifest.write_text(_manifest(translation))
        inputs = ("-x", "c", manifest, "-x", "ir", "-")
        link = ("-r", "-fno-sanitize-link-runtime", "-o", out)
        run(clang(), *code, *_NO_COPIES_OF_CALLS, *inputs, *link, stdin=ir)

    tools = [Path(file).read_text(encoding="utf-8") for file in (__file__, instrument.__file__)]
    inputs = [tokens(translation.text), _manifest(translation), code, *tools]
    return cached("kernels.o", inputs, make)
