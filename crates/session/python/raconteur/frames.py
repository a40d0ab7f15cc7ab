"""The names that a frame or an instruction has."""

from __future__ import annotations

import re
from collections.abc import Iterator

import gdb

from .objects import bare

# What compilers add to a coroutine or an `async fn`.
PLUMBING = re.compile(r"_Coro_\w+|__coro_frame|__promise|_task_context|__awaitee")
# gcc also gives one its frame as an argument, and a variable for each thing awaited.
GCC_PLUMBING = re.compile(r"frame_ptr|__closure|[IF]s|(Aw|Yd|T0|T)\d+")


def blocks(block: gdb.Block | None) -> Iterator[gdb.Block]:
    while block is not None:
        yield block
        block = block.superblock


def is_enumerator(symbol: gdb.Symbol) -> bool:
    type_ = symbol.type and bare(symbol.type)
    return bool(type_ and type_.code == gdb.TYPE_CODE_ENUM and symbol.name in [it.name for it in type_.fields()])


def variables(frame: gdb.Frame) -> list[gdb.Symbol]:
    """The arguments and the locals that the source declares, innermost block first."""
    found: list[gdb.Symbol] = []
    try:
        innermost = frame.block()
    except RuntimeError:
        return []
    is_async = "{async_" in (frame.name() or "")
    for block in blocks(innermost):
        own = [it for it in block if it.is_argument or it.is_variable or (it.is_constant and not is_enumerator(it))]
        is_outermost = block.function is not None
        # An `async fn` has its arguments twice: as they were passed, and as its body holds them.
        passed = {it.name for it in found} if is_async and is_outermost else set()
        # gdb also lists, with no value, the originals of an inlined function's variables.
        copies = {(it.name, it.line) for it in found}
        for it in own:
            if it.name not in passed and not (
                it.addr_class == gdb.SYMBOL_LOC_OPTIMIZED_OUT and (it.name, it.line) in copies
            ):
                found.append(it)
        if is_outermost:
            break
    is_gcc_coroutine = any(it.name.startswith("_Coro_") for it in found)
    return [
        it
        for it in found
        if it.name and not PLUMBING.fullmatch(it.name) and not (is_gcc_coroutine and GCC_PLUMBING.fullmatch(it.name))
    ]


def local(name: str, skipped: int) -> gdb.Value:
    """`$_local("n", 1)`: a variable that so many others of its name hide."""
    frame = gdb.selected_frame()
    namesakes = [symbol for symbol in variables(frame) if symbol.name == name]
    if not 0 <= skipped < len(namesakes):
        raise gdb.error(f"this frame has {len(namesakes)} variables called {name}")
    return namesakes[skipped].value(frame)


def visible_names(pc: int | None) -> Iterator[str]:
    """Those of the instruction or else of the frame: its variables, its object's members, and its file's globals."""
    try:
        innermost = gdb.selected_frame().block() if pc is None else gdb.block_for_pc(pc)
    except (gdb.error, RuntimeError):
        return
    for block in blocks(innermost):
        for symbol in block:
            if symbol.name == "this" and symbol.type is not None:
                yield from member_names(bare(symbol.type).target())
            is_value = symbol.is_argument or symbol.is_variable or symbol.is_constant
            if is_value and not symbol.name.startswith(("std::", "core::", "__", "<")):
                yield symbol.name


def member_names(type_: gdb.Type) -> Iterator[str]:
    for field in bare(type_).fields():
        if field.type is not None and (field.is_base_class or not field.name):
            yield from member_names(field.type)
        elif field.name:
            yield field.name
