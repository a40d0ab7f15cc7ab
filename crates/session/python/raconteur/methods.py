"""The methods of views that only look. A name means what it does in the frame's language."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import islice

import gdb

from .compare import number, payload
from .library import is_letter, is_pointer, text_of, unwrapped, view_of
from .mistakes import AbsentError, MistakeError
from .objects import code_of, held, language, size_of
from .search import element_at, look_up, search
from .show import noun
from .views import Borrow, Collection, Cursor, Entry, Item, Pointer, Variant, contiguous, option

Method = Callable[..., "Item | bool | int"]
# These give their object in another form, which is all the same to one who only looks.
CONVERSIONS = "as_ref as_mut as_deref as_str as_slice as_path clone cloned copied to_owned to_string to_vec iter"


def unsigned(size: gdb.Value | int) -> gdb.Value:
    """So that `v.size() - 1` wraps as it does in the program. The program's own count stays, to be watched."""
    if isinstance(size, gdb.Value) and size.address is not None:
        return size
    return gdb.Value(int(size)).cast(gdb.lookup_type("usize" if language() == "rust" else "unsigned long"))


def text(item: Item) -> bytes:
    """A string, or a letter as one."""
    found = text_of(unwrapped(item))
    if found is None and isinstance(item, gdb.Value) and (is_letter(item.type) or code_of(item) == gdb.TYPE_CODE_CHAR):
        return chr(int(item)).encode()
    if found is None:
        raise MistakeError(f"{noun(item)} is not a string")
    return found


def maybe(find: Callable[[], Item]) -> Variant:
    try:
        return option(Borrow(find()))
    except AbsentError:
        return option(None)


def subrange(view: Collection, start: int, end: int) -> Collection:
    if not 0 <= start <= end <= view.length:
        raise AbsentError(f"there is no range {start}..{end}: the length is {view.length}")
    if view.data is None:
        return Collection(view.kind, end - start, lambda n: islice(view.elements_from(start + n), end - start - n))
    type_ = view.data.type.target()
    return contiguous(type_, int(view.data) + start * size_of(type_), end - start, view.kind == "text")


def subscript(view: Collection, index: Item) -> Item:
    return look_up(view, index) if view.is_map else element_at(view, index)


def of_collection(view: Collection, is_rust: bool) -> dict[str, Method]:
    def end(index: int) -> Item:
        position = gdb.Value(index % max(view.length, 1))
        return maybe(lambda: element_at(view, position)) if is_rust else element_at(view, position)

    def contains(wanted: Item) -> bool:
        return next(search(view, wanted), None) is not None

    def side(index: int) -> Collection:
        return Collection(
            "sequence", view.size, lambda n: (it[index] for it in view.elements_from(n) if isinstance(it, Entry))
        )

    def get(index: Item) -> Item:
        return maybe(lambda: look_up(view, index) if view.kind == "set" else subscript(view, index))

    groups: dict[str, Method] = {
        "size length len": lambda: unsigned(view.size),
        "empty is_empty": lambda: view.length == 0,
        "front first": lambda: end(0),
        "back last": lambda: end(-1),
        "at": lambda index: subscript(view, index),
        "get get_mut": get,
        "nth": lambda index: maybe(lambda: element_at(view, index)),
        "contains contains_key": contains,
        "count": lambda *wanted: sum(1 for _ in search(view, *wanted)) if wanted else view.size,
        "find": lambda wanted: Cursor(next(search(view, wanted), None), view),
        "begin cbegin": lambda: Cursor(next(view.elements_from(0), None), view, view.data),
        "rbegin crbegin": lambda: Cursor(end(-1), view),
        "end cend": lambda: Cursor(None, view, None if view.data is None else view.data + view.length),
    }
    if view.is_map:
        groups.update({"keys": lambda: side(0), "values": lambda: side(1)})
    if (data := view.data) is not None:
        groups["data c_str as_ptr"] = lambda: data
    if view.kind == "text":
        groups.update(of_text(view, is_rust))
    return {name: method for names, method in groups.items() for name in names.split()}


def of_text(view: Collection, is_rust: bool) -> dict[str, Method]:
    def find(wanted: Item) -> Item:
        index = text(view).find(text(wanted))
        if is_rust:
            return option(None if index < 0 else gdb.Value(index))
        return gdb.Value(index % (1 << 64))

    def substr(start: Item, *count: Item) -> Item:
        first = int(number(start))
        return subrange(view, first, min([view.length, *(first + int(number(it)) for it in count)]))

    return {
        "contains": lambda wanted: text(wanted) in text(view),
        "starts_with": lambda wanted: text(view).startswith(text(wanted)),
        "ends_with": lambda wanted: text(view).endswith(text(wanted)),
        "compare": lambda other: strcmp(view, other),
        "as_bytes": lambda: replace(view, kind="sequence"),
        "find": find,
        "substr": substr,
    }


def of_variant(view: Variant) -> dict[str, Method]:
    if view.name.isdigit():
        return {"index": lambda: int(view.name)}
    if view.name not in ("Some", "None", "Ok", "Err"):
        return {}
    has_value = view.name in ("Some", "Ok")
    return {
        **dict.fromkeys(["is_some", "is_ok", "has_value"], lambda: has_value),
        **dict.fromkeys(["is_none", "is_err"], lambda: not has_value),
        **dict.fromkeys(["unwrap", "value"], lambda: payload(view)),
        **dict.fromkeys(["unwrap_or", "value_or"], lambda default: view.payload if has_value else default),
        "expect": lambda _: payload(view),
        "unwrap_err": lambda: payload(view, ("Err",)),
        "ok": lambda: option(view.payload if has_value else None),
        "err": lambda: option(None if has_value else view.payload),
    }


def methods_of(item: Item, is_rust: bool) -> dict[str, Method]:
    view = view_of(item)
    methods: dict[str, Method] = dict.fromkeys(CONVERSIONS.split(), lambda: item) if is_rust else {}
    if is_pointer(item) or isinstance(view, (Borrow, Pointer)):
        # `as_ref` and its kin are the target's.
        methods = {"is_null": lambda: number(item) == 0} if is_rust and is_pointer(item) else {}
    if isinstance(view, Collection):
        methods.update(of_collection(view, is_rust))
    if isinstance(view, Variant):
        methods.update(of_variant(view))
    if isinstance(view, (Collection, Pointer)):
        # An argument here is the ordering of an atomic's load.
        methods.update({name: lambda *_, own=own: own() for name, own in view.methods.items()})
    return methods


def strcmp(left: Item, right: Item, *count: Item) -> int:
    limit = int(number(count[0])) if count else None
    first, second = text(left)[:limit], text(right)[:limit]
    return (first > second) - (first < second)


def strstr(whole: Item, part: Item) -> Item:
    index = text(whole).find(text(part))
    return gdb.Value(0) if index < 0 else gdb.parse_and_eval(f"{held.spell(number(whole))} + {index}")


def std_get(index: int, item: Item) -> Item:
    view = view_of(item)
    if isinstance(view, Variant):
        if view.name != str(index):
            raise AbsentError(f"the variant holds its alternative {view.name}")
        return view.payload
    if isinstance(view, Collection):
        return element_at(view, gdb.Value(index))
    if index > 1:
        raise MistakeError(f"{noun(item)} has no element {index}")
    name = ("first", "second")[index]
    return item[name] if isinstance(item, gdb.Value) else getattr(item, name)


# Functions of the C library that only look, and that conditions are often written with.
FUNCTIONS: dict[str, Method] = {
    "strlen": lambda item: len(text(item)),
    "strcmp": strcmp,
    "strncmp": strcmp,
    "strstr": strstr,
    **dict.fromkeys(["abs", "labs", "fabs"], lambda item: max(number(item), 0 - number(item))),
}
