"""Types and objects as the debug info has them, with no knowledge of libraries."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache

import gdb

WORD = 8
PAGE = 4096
REFERENCES = (gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF)
RECORDS = (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION)
WHOLE_NUMBERS = (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_CHAR, gdb.TYPE_CODE_BOOL, gdb.TYPE_CODE_ENUM)


class UnknownLayoutError(Exception):
    """A type has a library's name, but not the members that were expected."""


class Held(gdb.Function):
    """`$_held(N)`: a value inside an expression. Unlike a convenience variable, it keeps its place in memory."""

    def __init__(self) -> None:
        super().__init__("_held")
        self.values: list[gdb.Value] = []

    def invoke(self, *arguments: gdb.Value) -> gdb.Value:
        return self.values[int(arguments[0])]

    def spell(self, value: gdb.Value) -> str:
        self.values.append(settled(value))
        return f"$_held({len(self.values) - 1})"


held = Held()


def language() -> str:
    setting = gdb.execute("show language", to_string=True) or ""
    return setting.split('"')[1].split()[-1]


def bare(type_: gdb.Type) -> gdb.Type:
    return type_.strip_typedefs().unqualified()


def code_of(value: gdb.Value) -> int:
    return value.type.strip_typedefs().code


def referent(value: gdb.Value) -> gdb.Value:
    return settled(value.referenced_value() if code_of(value) in REFERENCES else value)


def settled(value: gdb.Value) -> gdb.Value:
    """Reads a value that is not in memory. gdb 13 aborts if it is cast, or its base is taken, before it is read."""
    if value.is_lazy and value.address is None:
        value.fetch_lazy()
    return value


def at(type_: gdb.Type, address: int) -> gdb.Value:
    return gdb.Value(address).cast(type_.pointer()).dereference()


def address_of(value: gdb.Value) -> int:
    if value.address is None:
        raise gdb.error("value has been optimized out")
    return int(value.address)


@cache
def page(start: int) -> bytes:
    return bytes(gdb.selected_inferior().read_memory(start, PAGE))


def read(address: int, length: int) -> bytes:
    """Each read of gdb's is a round trip, and a walk makes several for each node, so pages are kept."""
    offset = address % PAGE
    if 0 < length <= PAGE - offset:
        with suppress(gdb.MemoryError):
            return page(address - offset)[offset : offset + length]
    return bytes(gdb.selected_inferior().read_memory(address, length)) if length else b""


def word(address: int) -> int:
    return int.from_bytes(read(address, WORD), "little")


def forget() -> None:
    """The program may have moved since the last request."""
    held.values.clear()
    page.cache_clear()


def is_incomplete(type_: gdb.Type) -> bool:
    return bare(type_).code == gdb.TYPE_CODE_STRUCT and type_.sizeof == 0


def size_of(type_: gdb.Type) -> int:
    # clang leaves the description of libstdc++'s string to the library's own debug info.
    is_string = type_.sizeof == 0 and (bare(type_).name or "").startswith("std::__cxx11::basic_string<")
    return 4 * WORD if is_string else type_.sizeof


def aligned(offset: int, *types: gdb.Type) -> int:
    """The first offset from this one on at which all these types may lie."""
    alignment = max(type_.alignof or WORD for type_ in types)
    return -(-offset // alignment) * alignment


def data_fields(type_: gdb.Type) -> list[gdb.Field]:
    """The bases and the members that are not static."""
    type_ = bare(type_)
    return [field for field in type_.fields() if hasattr(field, "bitpos")] if type_.code in RECORDS else []


def inside(value: gdb.Value, *names: str) -> gdb.Value:
    """The least nested member with one of these names. Libraries change their nesting more than their names."""
    waiting = deque([value])
    while waiting:
        outer = waiting.popleft()
        fields = data_fields(outer.type)
        for field in fields:
            if field.name in names:
                return outer[field]
        waiting.extend(outer[field] for field in fields if field.type and bare(field.type).code in RECORDS)
    raise UnknownLayoutError


def scalar(value: gdb.Value) -> gdb.Value:
    """The first number or pointer in a stack of wrappers."""
    for leaf in scalars(value):
        return leaf
    raise UnknownLayoutError


def scalars(value: gdb.Value) -> Iterator[gdb.Value]:
    if code_of(value) not in RECORDS:
        yield value
    for field in data_fields(value.type):
        yield from scalars(value[field])


def members(value: gdb.Value) -> Iterator[tuple[gdb.Value, gdb.Field]]:
    """Each member with the object that holds it, through bases and anonymous unions."""
    for field in data_fields(value.type):
        if field.is_base_class or not field.name:
            yield from members(value[field])
        elif not field.name.startswith("_vptr"):
            yield value, field


def field_name(field: gdb.Field) -> str:
    """rustc calls the field `0` of a tuple `__0`."""
    name = field.name or ""
    return name[2:] if name.startswith("__") and name[2:].isdigit() else name


def actual(value: gdb.Value) -> gdb.Value:
    """The whole object of which this is a base, if its vtable tells."""
    try:
        if code_of(value) == gdb.TYPE_CODE_STRUCT and bare(value.dynamic_type) != bare(value.type):
            return value.cast(value.dynamic_type)
    except gdb.error:
        pass
    return value


@lru_cache(maxsize=4096)
def without_arguments(name: str) -> str:
    """`a::b` for `a<x>::b<y<z>>`."""
    shorter = re.sub(r"<[^<>]*>", "", name.replace("->", ""))
    return name if shorter == name else without_arguments(shorter)


def last_name(name: str) -> str:
    return without_arguments(name).rpartition("::")[2]


def short_name(type_: gdb.Type) -> str:
    """A type's name for a sentence."""
    name = re.sub(r"__(cxx11|1)::|\(anonymous namespace\)::", "", without_arguments(str(type_.unqualified())))
    return name.replace("basic_string", "string")
