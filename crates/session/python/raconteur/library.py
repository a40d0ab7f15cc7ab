"""Finds the view of a value, and what a value stands for."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

import gdb

from . import cxx_containers, cxx_wrappers, rust
from .objects import (
    UnknownLayoutError,
    bare,
    code_of,
    data_fields,
    inside,
    read,
    referent,
    without_arguments,
)
from .views import Borrow, Collection, Cursor, Item, Pointer, Variant, View, indexed

# A longer string is rubbish, or too much to read.
MAX_TEXT = 1 << 24
# So many bytes are read at once. Aligned, they cannot run into another page.
PIECE = 256


def array(value: gdb.Value) -> Collection:
    if code_of(value) != gdb.TYPE_CODE_ARRAY:
        return indexed(0, value.__getitem__)
    low, high = bare(value.type).range()
    view = indexed(high - low + 1, lambda index: value[low + index])
    view.data = value[low].address if view.length else None
    return view


def adaptor(value: gdb.Value, top: int) -> View | None:
    view = view_of(value["c"])
    if isinstance(view, Collection) and view.length:
        view.methods["top"] = lambda: next(view.elements_from(top % view.length))
    return view


CXX_READERS: dict[str, Callable[[gdb.Value], View | None]] = {
    **cxx_containers.READERS,
    **cxx_wrappers.READERS,
    "array": lambda value: array(inside(value, "_M_elems", "__elems_")),
    "stack": lambda value: adaptor(value, -1),
    **dict.fromkeys(["queue", "priority_queue"], lambda value: adaptor(value, 0)),
}


def reader_of(type_: gdb.Type) -> Callable[[gdb.Value], View | None] | None:
    """Rust's types lie in modules, and those of C++ at most in a reserved namespace."""
    name = without_arguments(type_.name or "")
    in_cxx = re.fullmatch(r"(?:std|__gnu_cxx)::(?:__\w+::)*(\w+)", name)
    if in_cxx:
        return CXX_READERS.get(in_cxx[1])
    in_rust = re.fullmatch(r"(?:core|alloc|std|hashbrown)::(?:[a-z_]+::)+(Atomic|\w+)\w*", name)
    return rust.READERS.get(in_rust[1]) if in_rust else None


def view_of(item: Item) -> View | None:
    if isinstance(item, (bytes, tuple)):
        return None
    if not isinstance(item, gdb.Value):
        return item
    value = referent(item)
    type_ = bare(value.type)
    if type_.code == gdb.TYPE_CODE_ARRAY:
        return array(value)
    if type_.code != gdb.TYPE_CODE_STRUCT:
        return None
    try:
        reader = reader_of(type_)
        if reader is not None and 0 < type_.sizeof <= PIECE:
            # One read, and not one for each member that is looked at.
            value.fetch_lazy()
        return (reader or rust.built_in)(value)
    except (UnknownLayoutError, ZeroDivisionError):
        return None
    except RuntimeError as error:
        # Another version of the library is shown as the struct that it is.
        if re.search("no member named|emplate argument|No type named", str(error)):
            return None
        raise


def is_pointer(item: Item) -> bool:
    return isinstance(item, gdb.Value) and code_of(referent(item)) == gdb.TYPE_CODE_PTR


def target_of(item: Item) -> Item | None:
    """What `*item` is, if it is a pointer of any kind."""
    if isinstance(item, gdb.Value) and is_pointer(item):
        pointer = referent(item)
        is_opaque = bare(bare(pointer.type).target()).code in (gdb.TYPE_CODE_VOID, gdb.TYPE_CODE_FUNC)
        return None if is_opaque else pointer.dereference()
    view = view_of(item)
    if isinstance(view, Variant) and isinstance(item, gdb.Value):
        name = bare(referent(item).type).name or ""
        is_followed = name.startswith("alloc::borrow::Cow<") or (name.startswith("std::") and view.name == "Some")
        return view.payload if is_followed else None
    if isinstance(view, Pointer):
        return view.target()
    return view.target if isinstance(view, (Borrow, Cursor)) else None


def autoderef(item: Item) -> Iterator[Item]:
    """The item and all that it leads to: where a member or a method is looked for, as in Rust."""
    following: Item | None = item
    while following is not None:
        item = referent(following) if isinstance(following, gdb.Value) else following
        yield item
        following = target_of(item)
        if following is None and isinstance(item, gdb.Value) and view_of(item) is None:
            bases = (item[field] for field in data_fields(item.type) if field.is_base_class)
            following = next((base for base in bases if view_of(base)), None)


def unwrapped(item: Item) -> Item:
    """Without the wrappers that a language looks through unasked: references, and an atomic."""
    while True:
        if isinstance(item, Borrow):
            item = item.target
        elif isinstance(item, gdb.Value):
            item = referent(item)
            view = view_of(item) if "atomic" in (bare(item.type).name or "") else None
            if not isinstance(view, Pointer) or view.raw is not None:
                return item
            item = view.target()
        else:
            return item


def text_of(item: Item, limit: int = MAX_TEXT) -> bytes | None:
    """At most `limit` letters of a string of any kind. A null pointer has none."""
    if isinstance(item, bytes):
        return item[:limit]
    if isinstance(item, gdb.Value) and is_pointer(item) and is_letter(bare(referent(item).type).target()):
        return terminated(int(referent(item)), limit)
    view = view_of(item)
    if not isinstance(view, Collection):
        return None
    length = min(max(view.length, 0), limit)
    if view.data is not None and view.kind == "text":
        width = view.data.type.target().sizeof
        raw = read(int(view.data), length * width)
        return raw if width == 1 else raw.decode(f"utf-{8 * width}-le", "replace").encode()
    if view.data is not None and is_letter(view.data.type.target()):
        raw = read(int(view.data), length)
        # A C array holds its string up to the first zero. Any other collection of bytes has its own length.
        is_c_array = isinstance(item, gdb.Value) and code_of(referent(item)) == gdb.TYPE_CODE_ARRAY
        return raw.partition(b"\0")[0] if is_c_array and view.data.type.target().name != "u8" else raw
    return None


def is_letter(type_: gdb.Type) -> bool:
    return bare(type_).code in (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_CHAR) and type_.sizeof == 1


def terminated(address: int, limit: int) -> bytes | None:
    if address == 0:
        return None
    text = bytearray()
    while len(text) < limit:
        start = address + len(text)
        piece, end, _ = read(start, PIECE - start % PIECE).partition(b"\0")
        text += piece
        if end:
            break
    return bytes(text[:limit])
