"""Equality, order and truth, and the searches that are made of them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import gdb

from .library import MAX_TEXT, is_letter, is_pointer, target_of, text_of, unwrapped, view_of
from .mistakes import AbsentError, MistakeError
from .objects import RECORDS, bare, code_of, held, last_name, members
from .show import noun, show
from .views import Borrow, Collection, Cursor, Item, Pointer, Variant, key_of

ORDERS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass
class VariantName(Variant):
    """A name that may be a variant of the enum that it is compared with."""

    # What gdb said of it, to be told if it is not.
    error: MistakeError | None = None


def is_text(item: Item) -> bool:
    view = view_of(item)
    return isinstance(item, bytes) or (isinstance(view, Collection) and view.kind == "text")


def is_c_string(item: Item) -> bool:
    return isinstance(item, gdb.Value) and is_pointer(item) and is_letter(bare(item.type).target())


def facing(item: Item, other: Item) -> Item:
    """The item, or what it points to if the other can only be compared with that, as a `&String` with a string."""
    item = unwrapped(item)
    wanted = unwrapped(other)
    while not (is_c_string(item) and is_text(wanted)):
        is_address = is_pointer(wanted) or isinstance(view_of(wanted), (Pointer, Cursor))
        is_number = isinstance(wanted, gdb.Value) and code_of(wanted) not in RECORDS and not isinstance(other, Borrow)
        is_held = is_pointer(item) or isinstance(view_of(item), Pointer)
        target = target_of(item) if is_held and not is_address and not is_number else None
        if target is None:
            break
        item = unwrapped(target)
    return item


def texts(left: Item, right: Item) -> tuple[bytes | None, bytes | None]:
    """Of a long string, no more is read than it takes to tell it from a literal."""
    literals = [len(item) + 1 for item in (left, right) if isinstance(item, bytes)]
    limit = max(literals, default=MAX_TEXT)
    both = text_of(left, limit), text_of(right, limit)
    for item, text in zip((left, right), both):
        if text is None and not is_c_string(item):
            raise MistakeError(f"{noun(item)} cannot be compared with a string")
    return both


def number(item: Item) -> gdb.Value:
    """What gdb can compute with."""
    item = unwrapped(item)
    view = view_of(item)
    if isinstance(view, Pointer):
        return number(view.target()) if view.raw is None else view.raw
    if isinstance(view, Cursor) and view.raw is not None:
        return view.raw
    if not isinstance(item, gdb.Value) or code_of(item) in RECORDS:
        raise MistakeError(f"{noun(item)} is not a number or a pointer")
    return item


def compared(symbol: str, left: gdb.Value, right: gdb.Value) -> bool:
    """Python's operators skip C's conversions, by which -1 equals the greatest `unsigned`. gdb's parser is slower."""
    if any(code_of(side) == gdb.TYPE_CODE_INT and side < 0 for side in (left, right)):
        return bool(gdb.parse_and_eval(f"{held.spell(left)} {symbol} {held.spell(right)}"))
    return bool(left == right if symbol == "==" else ORDERS[symbol](left, right))


def pieces(item: Item) -> list[Item] | None:
    """The fields of a struct or a tuple."""
    if isinstance(item, tuple):
        return list(item)
    if isinstance(item, gdb.Value) and code_of(item) == gdb.TYPE_CODE_STRUCT and view_of(item) is None:
        return [holder[field] for holder, field in members(item)]
    return None


def elements(item: Item) -> tuple[int, Iterator[Item]] | None:
    view, fields = view_of(item), pieces(item)
    if isinstance(view, Collection):
        return view.length, view.elements_from(0)
    return None if fields is None else (len(fields), iter(fields))


def equal(left: Item, right: Item) -> bool:
    left, right = facing(left, right), facing(right, left)
    views = view_of(left), view_of(right)
    if isinstance(right, VariantName) or (isinstance(views[1], Variant) and not isinstance(views[0], Variant)):
        left, right, views = right, left, (views[1], views[0])
    if isinstance(views[0], Variant):
        return is_variant(views[0], right)
    if is_text(left) or is_text(right):
        return operator.eq(*texts(left, right)) is True
    if isinstance(views[0], Cursor) and isinstance(views[1], Cursor):
        return same_place(views[0], views[1])
    ours, theirs = elements(left), elements(right)
    if ours is None or theirs is None:
        return compared("==", number(left), number(right))
    if ours[0] == theirs[0] and isinstance(views[0], Collection) and views[0].kind in ("set", "map"):
        return all(any(equal(it, own) for own in views[0].elements_from(0)) for it in theirs[1])
    return ours[0] == theirs[0] and all(map(equal, ours[1], theirs[1]))


def is_variant(variant: Variant, other: Item) -> bool:
    """A variant that is named with no fields equals that variant with any."""
    view = view_of(other)
    if isinstance(view, Variant):
        name, known = view.name, view.alternatives()
        have_fields = variant.fields and view.fields
        if variant.name == name and have_fields:
            return equal(tuple(variant.fields.values()), tuple(view.fields.values()))
    elif isinstance(variant, VariantName) and isinstance(other, gdb.Value) and code_of(other) == gdb.TYPE_CODE_ENUM:
        values = {last_name(field.name or ""): field.enumval for field in bare(other.type).fields()}
        name, known = next((name for name in values if values[name] == int(other)), ""), list(values)
    elif isinstance(variant, VariantName) and variant.error:
        raise variant.error
    else:
        return bool(variant.fields) and variant.name != "Err" and equal(variant.payload, other)
    if isinstance(variant, VariantName) and variant.error and variant.name not in [name, *known]:
        raise MistakeError(f"{noun(other)} has no variant `{variant.name}`", variant.name, known)
    return variant.name == name


def same_place(left: Cursor, right: Cursor) -> bool:
    """An iterator of the program's does not know its container, so it is at the end if it is at no element."""

    def place(target: Item | None) -> int | None:
        first = None if target is None else key_of(target)
        return int(first.address) if isinstance(first, gdb.Value) and first.address is not None else None

    if left.raw is not None and right.raw is not None:
        return bool(left.raw == right.raw)
    for end, other in (left, right), (right, left):
        if end.target is None and end.within is not None and other.within is None:
            return place(other.target) not in map(place, end.within.elements_from(0))
    return place(left.target) == place(right.target)


def ordered(symbol: str, left: Item, right: Item) -> bool:
    left, right = facing(left, right), facing(right, left)
    for item in left, right:
        if isinstance(item, VariantName) and item.error:
            raise item.error
    left, right = (payload(view) if isinstance(view := view_of(it), Variant) else it for it in (left, right))
    if is_text(left) or is_text(right):
        first, second = texts(left, right)
        return first is not None and second is not None and ORDERS[symbol](first, second)
    return compared(symbol, number(left), number(right))


def payload(variant: Variant, wanted: tuple[str, ...] = ("Some", "Ok")) -> Item:
    if variant.name not in wanted:
        raise AbsentError(f"it is {show(variant)}, which has no such value")
    return variant.payload


def truth(item: Item) -> bool:
    view = view_of(unwrapped(item))
    if isinstance(view, Variant) and view.name in ("Some", "None"):
        return view.name == "Some"
    return bool(number(item))
