"""What Apple's compiler is known to refuse or to miscompile, as patterns of the source's text.

Each has a public report, or a section of the Metal Shading Language specification. Since they need
no compiler, they can be held against MLX's own headers too, which Apple does compile.
"""

import re
from collections.abc import Iterator

from tools.metal.toolchain import HERE

_POSITION = r"\w+_position_in_\w+|threads_per_(?:grid|threadgroup)|threadgroups_per_grid"
_LACKED = r"new|delete|typeid|dynamic_cast|register|thread_local|throw|try"
_RESERVED = r"quad|complex|imaginary|u?llong|u?int(?:8|16)|(?:b?float|half)(?:8|16)"

PATTERNS = {
    # Specification, 1.5.4 and 2.1.
    "goto": r"\bgoto\b",
    "C++ that Metal lacks": rf"\b(?:{_LACKED})\b(?<!= delete)",
    # gfx-rs/naga, issue 702: "definition of type 'complex' conflicts with typedef".
    "a reserved name": rf"\b(?:struct|class|union|enum|void)\s+(?:{_RESERVED})\b",
    # KhronosGroup/SPIRV-Cross, issue 2385: an internal error when the pipeline is made.
    "mulhi, which can crash the compiler": r"\b(?:mul|mad)hi\s*\(",
    # KhronosGroup/SPIRV-Cross, issue 2156.
    "optnone, which miscompiles": r"\boptnone\b",
    # gfx-rs/wgpu, issue 4500: a load after a barrier is dropped.
    "a threadgroup argument by reference": r"&\s*\w+\s*\[\[\s*(?:threadgroup|__local)\(",
    # ml-explore/mlx, issue 4533: from Metal 4.1 on, the type carries the address space.
    "decltype of a variable in a template": r"(?<!remove_addrspace_t)<\s*decltype\(\w+\)\s*[,>]",
    # pytorch/pytorch, pull request 175481: a wrong value.
    "the remainder of a high half-word": r"(?:>>\s*16|/\s*65536)u?\)?\s*%",
    # "attribute cannot be applied to types"
    "a kernel's attribute after its parameters": r"\]\]\s*\)\s*\[\[\s*max_total_threads",
}

_NOT_CODE = re.compile(r'//.*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\\n])*"')
_LINE_MARKER = re.compile(r'^# (\d+) "(.*?)".*$', re.MULTILINE)


def _duplicate_indices(code: str) -> Iterator[tuple[int, str]]:
    """KhronosGroup/SPIRV-Cross, pull request 2108: "'function_constant' has a duplicate index"."""
    seen = set()
    for match in re.finditer(r"\[\[\s*function_constant\((\d+)\)", code):
        if match[1] in seen:
            yield match.start(), f"a second function constant with the index {match[1]}"
        seen.add(match[1])


def _mixed_positions(code: str) -> Iterator[tuple[int, str]]:
    """ "expecting input declarations with either all scalar types or all vector types ..." """
    widths: dict[int, str] = {}  # by where the kernel's signature starts
    for match in re.finditer(rf"\b[a-z]+(\d?)\s+\w+\s*\[\[\s*(?:{_POSITION})\s*\]\]", code):
        kernel = max(code.rfind(end, 0, match.start()) for end in "};")
        if widths.setdefault(kernel, match[1]) != match[1]:
            yield match.start(), "positions of unlike widths in one kernel"


def _place(text: str, offset: int, name: str) -> str:
    """As `file:line`, by the preprocessor's markers if there are any."""
    start, line = 0, 1
    for marker in _LINE_MARKER.finditer(text, 0, offset):
        start, line, name = marker.end() + 1, int(marker[1]), marker[2]
    return f"{name}:{line + text.count(chr(10), start, offset)}"


def findings(text: str, name: str) -> list[str]:
    """Each as `file:line: what`. The text may have been preprocessed."""
    code = _NOT_CODE.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), text)
    found = [(m.start(), what) for what, rule in PATTERNS.items() for m in re.finditer(rule, code)]
    found += [*_duplicate_indices(code), *_mixed_positions(code)]
    places = [f"{_place(text, offset, name)}: {what}" for offset, what in sorted(found)]
    return [place for place in places if not place.startswith(str(HERE / "include"))]
