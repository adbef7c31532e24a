"""Turns preprocessed Metal source into C++ for OpenCL, which stock clang compiles for the host.

The two are close: both are C++ with address spaces, and include/metal_stdlib maps the keywords.
What is left is Metal's attributes. Line numbers are kept, so errors point into the real files.
"""

import re
from dataclasses import dataclass

from tools.metal.toolchain import CompileError

BUFFER_SLOTS = 31

_ATTRIBUTE = r"\[\[(\w+)(?:\((\d+)\))?\]\]"
_KERNEL = re.compile(
    r"(?P<template>template\s*<int>\s*)?"
    r"\[\[kernel(?:,\s*max_total_threads_per_threadgroup\((?P<threads>\d+)\))?\]\]"
    r"\s*void\s+(?P<name>\w+)\s*\((?P<parameters>[^{;]*)\)\s*\{"
)
_INSTANTIATION = re.compile(
    r'template \[\[host_name\("(\w+)"\)\]\] \[\[kernel\]\] decltype\(\1<0>\) \1<0>;'
)
_PARAMETER = re.compile(rf"\s*(.*\W)(\w+)\s*{_ATTRIBUTE}\s*", re.DOTALL)
_FUNCTION_CONSTANT = re.compile(r"__constant\s+uint\s+(\w+)\s*\[\[function_constant\((\d+)\)\]\]")
_THREADGROUP_VARIABLE = re.compile(r"\b__local\s+([\w:<>,\s]+?)\s+(\w+)((?:\[[^;=]*\])?)\s*;")
_MIXED_CONDITIONAL = re.compile(r"(\{\S+\}): error: incompatible operand types")
_COPY = "emulator::value("
_LINE_MARKER = re.compile(r"^# \d+ .*$", re.MULTILINE)


@dataclass
class Translation:
    text: str
    #: Each entry point, with the most threads that it asks for in a group, or None.
    kernels: dict[str, int | None]
    function_constants: list[int]


def tokens(text: str) -> str:
    """The text without what a comment or an include would change."""
    return " ".join(_LINE_MARKER.sub("", text).split())


def _bind(kernel: str, parameters: str) -> str:
    """Local variables in place of a kernel's parameters."""
    variables = []
    slots: set[int] = set()
    for parameter in re.split(r"(?<=\]\])\s*,", tokens(parameters)):
        match = _PARAMETER.fullmatch(parameter)
        if match is None or "," in match[1]:
            raise CompileError(f"{kernel}: each of `{parameter.strip()}` needs an [[attribute]]")
        type_, name, attribute, index = match.groups()
        if attribute == "buffer":
            if int(index) >= BUFFER_SLOTS or int(index) in slots:
                raise CompileError(f"{kernel}: buffer({index}) is taken or out of range")
            slots.add(int(index))
            value = f"emulator::Buffer<{type_}>::at({index})"
        elif (attribute, index) == ("__local", "0"):  # [[threadgroup(0)]]
            value = f"({type_})emulator_group_array()"
        else:
            value = f"emulator::builtin<{type_}>(emulator::Builtin::{attribute})"
        variables.append(f"{type_} {name} = {value};")
    return " ".join(variables)


def _allocate(variable: re.Match[str]) -> str:
    type_, name, extents = variable.groups()
    return (
        f"typedef {type_} {name}_type{extents}; __local {name}_type& {name} = "
        f"emulator::allocate<{name}_type>({variable.start()});"
    )


def _end_of_block(text: str, start: int) -> int:
    depth = 1
    for brace in re.compile("[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.end()
    return len(text)


def translate(text: str) -> Translation:
    kernels: dict[str, int | None] = {}
    pieces = []
    done = 0
    instantiated = _INSTANTIATION.findall(text)
    text = _INSTANTIATION.sub("", text)
    for match in _KERNEL.finditer(text):
        name = match["name"]
        end = _end_of_block(text, match.end())
        if match["template"] and name not in instantiated:
            pieces += [text[done : match.start()], "\n" * text.count("\n", match.start(), end)]
            done = end
            continue
        kernels[name] = int(match["threads"]) if match["threads"] else None
        pieces += [
            text[done : match.start()],
            f'extern "C" void kernel_{name}() {{ {_bind(name, match["parameters"])}',
            "\n" * match[0].count("\n"),
            # Only here: elsewhere clang refuses a threadgroup variable, as Metal does.
            _THREADGROUP_VARIABLE.sub(_allocate, text[match.end() : end]),
        ]
        done = end
    text = "".join(pieces) + text[done:]

    constants = [int(index) for _, index in _FUNCTION_CONSTANT.findall(text)]
    # As variables, so that one compilation serves every specialisation.
    text = _FUNCTION_CONSTANT.sub(
        r'extern __constant uint \1 __asm__("function_constant_\2")', text
    )
    return Translation(text, kernels, constants)


def mend_conditionals(text: str, diagnostics: str) -> str:
    """Copies both sides of each `c ? a : b` that clang has refused.

    Metal takes two structs of one type wherever they lie. OpenCL wants their address spaces to
    match, and a function's result has none. If the types do differ, the error stays.
    """
    lines = text.split("\n")
    edits = set()
    for ranges in _MIXED_CONDITIONAL.findall(diagnostics):
        for line, column, last_line, end in re.findall(r"(\d+):(\d+)-(\d+):(\d+)", ranges):
            if not lines[int(line) - 1].startswith(_COPY, int(column) - 1):
                edits |= {(int(line), int(column), _COPY), (int(last_line), int(end), ")")}
    for line, column, inserted in sorted(edits, reverse=True):
        old = lines[line - 1]
        lines[line - 1] = old[: column - 1] + inserted + old[column - 1 :]
    return "\n".join(lines)
