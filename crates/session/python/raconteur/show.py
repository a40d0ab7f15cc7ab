"""The text of a value. Where a toolchain's own pretty-printer knows a type, that one shows it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice

import gdb

from .library import reader_of, text_of, view_of
from .objects import bare, code_of, is_incomplete, short_name
from .views import Borrow, Collection, Cursor, Entry, Item, Pointer, Variant, View

# As many as gdb is told to print.
MAX_SHOWN = 200
ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t", "\r": "\\r"}


def quoted(text: bytes) -> str:
    def spell(letter: str) -> str:
        if letter in ESCAPES or letter.isprintable():
            return ESCAPES.get(letter, letter)
        return "".join(f"\\{byte:03o}" for byte in letter.encode(errors="surrogateescape"))

    return '"' + "".join(map(spell, text.decode(errors="surrogateescape"))) + '"'


def show_text(item: Item) -> str:
    text = text_of(item, MAX_SHOWN + 1) or b""
    return quoted(text[:MAX_SHOWN]) + ("..." if len(text) > MAX_SHOWN else "")


def show_all(items: Iterable[Item]) -> str:
    shown = [show(item) for item in islice(items, MAX_SHOWN + 1)]
    return ", ".join(shown[:MAX_SHOWN]) + ("..." if len(shown) > MAX_SHOWN else "")


def show(item: Item) -> str:
    if isinstance(item, gdb.Value):
        return item.format_string(deref_refs=True)
    if isinstance(item, bytes) or (isinstance(item, Collection) and item.kind == "text"):
        return show_text(item)
    if isinstance(item, tuple):
        return f"({show_all(item)})"
    if isinstance(item, Collection):
        return f"{{{show_all(item.elements_from(0))}}}"
    if isinstance(item, Variant):
        return f"{item.name}({show_all(item.fields.values())})" if item.fields else item.name
    if isinstance(item, Pointer):
        return show(item.target() if item.raw is None else item.raw)
    return "end()" if item.target is None else show(item.target)


class Summary:
    """A pretty-printer for a view that has nothing to list."""

    def __init__(self, text: str) -> None:
        self.text = text

    def to_string(self) -> str:
        return self.text


class Listing(Summary):
    """A pretty-printer that leaves the elements to gdb, which limits their number and their depth."""

    def __init__(self, name: str, view: Collection) -> None:
        super().__init__(f"{name} of length {view.length}")
        self.view = view

    def display_hint(self) -> str:
        return "map" if self.view.is_map else "array"

    def children(self) -> Iterator[tuple[str, gdb.Value]]:
        for index, element in enumerate(self.view.elements_from(0)):
            for part in element if isinstance(element, Entry) else [element]:
                if isinstance(part, gdb.Value):
                    yield f"[{index}]", part


def printer(value: gdb.Value) -> Summary | None:
    """For libc++, for which distributions ship none, and for a machine that lacks the others."""
    type_ = bare(value.type)
    if type_.code != gdb.TYPE_CODE_STRUCT or reader_of(type_) is None:
        return None
    try:
        view: View | None = view_of(value)
        if isinstance(view, Collection) and view.kind != "text":
            return Listing(short_name(type_), view)
        if isinstance(view, Variant):
            return Summary(show(view.payload) if view.fields else "nullopt")
        # An iterator may be at the end, where its target is rubbish.
        return None if view is None or isinstance(view, (Borrow, Cursor)) else Summary(show(view))
    except gdb.MemoryError as error:
        return Summary(f"<error: {error}>")
    except (gdb.error, RuntimeError):
        return None


def overruling_printer(value: gdb.Value) -> Summary | None:
    """For what the toolchains' printers get wrong: an `Rc` of an unsized type, and a string that clang only declares."""
    type_ = bare(value.type)
    name = type_.name or ""
    if name.startswith(("alloc::rc::Rc<", "alloc::sync::Arc<")):
        view = view_of(value) if code_of(value["ptr"]["pointer"]) != gdb.TYPE_CODE_PTR else None
        try:
            return Summary(show(view.target())) if isinstance(view, Pointer) else None
        except gdb.error:
            return None
    try:
        has_string = "std::__cxx11::basic_string<" in name
        is_affected = has_string and (is_incomplete(type_) or is_incomplete(type_.template_argument(0)))
    except (gdb.error, RuntimeError):
        return None
    return printer(value) if is_affected else None


def register_printers() -> None:
    """Puts one of ours before the toolchains' and one after them, whenever those were loaded."""
    space = gdb.current_progspace()
    if space is not None and space.pretty_printers[:1] != [overruling_printer]:
        space.pretty_printers.insert(0, overruling_printer)
    if printer not in gdb.pretty_printers:
        gdb.pretty_printers.append(printer)


def type_name(item: Item) -> str:
    if isinstance(item, gdb.Value):
        # A container's own typedefs, such as `size_type`, repeat its whole name.
        is_nested = item.type.code == gdb.TYPE_CODE_TYPEDEF and ">::" in (item.type.name or "")
        return str(item.type.strip_typedefs() if is_nested else item.type)
    if isinstance(item, Borrow):
        return type_name(item.target)
    if isinstance(item, Variant):
        return "Result" if item.name in ("Ok", "Err") else "Option"
    if isinstance(item, Collection):
        return "string" if item.kind == "text" else item.kind
    return {bytes: "string", Cursor: "iterator", Pointer: "pointer", Entry: "pair"}.get(type(item), "tuple")


def noun(item: Item) -> str:
    """What a sentence calls the item's type."""
    return f"`{short_name(item.type) if isinstance(item, gdb.Value) else type_name(item)}`"
