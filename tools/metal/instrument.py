"""Puts a check before each access to device, threadgroup or constant memory, in LLVM's IR.

The IR is not yet optimised, so each access has the size and the alignment that the source gave it.
"""

import re

_POINTER = r"ptr addrspace\(\d\)"
# An address that starts with @ is a whole variable, which needs no check.
_LOAD = re.compile(
    rf"^  %\S+ = load (?:volatile )?(.+), {_POINTER} (%[\w.]+), align (\d+).*$", re.MULTILINE
)
_TYPE = rf"<.+?>|{{.+?}}|\[.+?\]|{_POINTER}|\S+"
_STORE = re.compile(
    rf"^  store (?:volatile )?({_TYPE}) .+, {_POINTER} (%[\w.]+), align (\d+).*$",
    re.MULTILINE,
)
_BLOCK_CALL = re.compile(
    r"^  call void @llvm\.mem(?:cpy|move|set)\S*\((.*), (i64 \S+), i1 .*$", re.M
)
_BLOCK_POINTER = re.compile(rf"{_POINTER} align (\d+) (%[\w.]+)")

_DECLARATIONS = """
declare void @emulator_load(ptr, i64, i64) nounwind
declare void @emulator_store(ptr, i64, i64) nounwind
"""


def _check(kind: str, address: str, size: str, alignment: str) -> str:
    return f"  call void @emulator_{kind}(ptr {address}, {size}, i64 {alignment})\n"


def _check_value(kind: str, access: re.Match[str]) -> str:
    type_, address, alignment = access.groups()
    size = f"i64 ptrtoint (ptr getelementptr ({type_}, ptr null, i32 1) to i64)"
    return _check(kind, address, size, alignment) + access[0]


def _check_block(call: re.Match[str]) -> str:
    checks = (
        _check("store" if pointer.start() == 0 else "load", pointer[2], call[2], pointer[1])
        for pointer in _BLOCK_POINTER.finditer(call[1])
    )
    return "".join(checks) + call[0]


def instrument(ir: str) -> str:
    ir = _LOAD.sub(lambda access: _check_value("load", access), ir)
    ir = _STORE.sub(lambda access: _check_value("store", access), ir)
    ir = _BLOCK_CALL.sub(_check_block, ir)
    # The host has one address space, and AddressSanitizer looks at no other.
    ir = re.sub(r" addrspace\(\d\)", "", ir).replace("addrspacecast", "bitcast")
    return ir + _DECLARATIONS
