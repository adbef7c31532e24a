"""Finds what Apple's compiler may refuse or miscompile, and clang accepts.

The rules here read clang's syntax tree, and keep the source to a subset that every version of Metal
takes. MLX's own kernels go beyond it. Those of reports.py read the text.
"""

import graphlib
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tools.metal import reports
from tools.metal.compiler import front_end, preprocess
from tools.metal.toolchain import HERE
from tools.metal.translate import translate

#: Patterns of a line of the tree. OpenCL calls the absence of an address space __generic.
RULES = {
    "a lambda": r"LambdaExpr ",
    "a derived class": r"(virtual )?(public|protected|private) '",
    "long long": r"\w+ .*'[^']*\blong long\b",
    "a pointer or reference with no address space": r"\w+Decl .*__generic [^'(]*[*&]",
    "a method with no address space": r"CXX\w+Decl (?!.* static\b).*\) (const )?__generic",
}

_BROKEN_RULE = re.compile("|".join(f"(?P<_{i}>{rule})" for i, rule in enumerate(RULES.values())))
# A location names its file and line only where they differ from the previous one's.
_LOCATION = re.compile(r"[< ](/[^:<>']+|line|col):(\d+)")
_IMPLICIT = re.compile(r"\w+Decl .* implicit ")
_FUNCTION = re.compile(r"(?:Function|CXXMethod)Decl (0x\w+) (?:parent 0x\w+ )?(?:prev (0x\w+))?")
_CALLEE = re.compile(r"(?:DeclRefExpr .* (?:Function|CXXMethod)|MemberExpr .*) (0x\w+)")
_WARNING = re.compile(r"^(\S+?:\d+):\S* warning: (.*)$", re.MULTILINE)


def _written_nodes(tree: str) -> Iterator[tuple[str, str]]:
    """Where each node is and how clang describes it, but for <metal_stdlib>'s and clang's own."""
    file, line = "", ""
    implicit_depth = math.inf
    for row in tree.splitlines():
        node = row.lstrip("|`- ")
        place = f"{file}:{line}"
        for count, (kind, number) in enumerate(_LOCATION.findall(node)):
            file = kind if kind.startswith("/") else file
            line = number if kind != "col" else line
            place = f"{file}:{line}" if count == 0 else place
        if (depth := len(row) - len(node)) <= implicit_depth:
            implicit_depth = depth if _IMPLICIT.match(node) else math.inf
        if implicit_depth == math.inf and not place.startswith(str(HERE / "include")):
            yield place, node


def _recursion(nodes: list[tuple[str, str]]) -> list[str]:
    calls = defaultdict(set)
    places = {}
    caller = ""
    for place, node in nodes:
        if function := _FUNCTION.match(node):
            caller, declaration = function.groups()
            places[caller] = place
            calls[declaration].add(caller)
        elif callee := _CALLEE.match(node):
            calls[caller].add(callee[1])
    try:
        graphlib.TopologicalSorter(calls).prepare()
    except graphlib.CycleError as error:
        return [f"{places[error.args[1][0]]}: recursion"]
    return []


def lint(source: Path) -> list[str]:
    """Each finding, as `file:line: what`. Raises CompileError for what clang refuses too."""
    preprocessed = preprocess(source)
    if reported := reports.findings(preprocessed, str(source)):
        return reported  # most are beyond the translation, or the stand-in for <metal_stdlib>
    text = translate(preprocessed).text
    result = front_end(text, "-fsyntax-only", "-Wpre-c++17-compat", "-Xclang", "-ast-dump")
    nodes = list(_written_nodes(result.stdout))
    findings = _recursion(nodes)
    for place, node in nodes:
        if broken := _BROKEN_RULE.match(node):
            findings.append(f"{place}: {list(RULES)[int(broken.lastgroup[1:])]}")
    # Of C++17, Metal has only hexadecimal floats. A literal without its `f` is also a warning.
    warnings = _WARNING.findall(result.stderr)
    findings += [f"{place}: {what}" for place, what in warnings if "hexadecimal" not in what]
    return list(dict.fromkeys(findings))
