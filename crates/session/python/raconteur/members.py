"""The members of a struct, of a Rust enum's live variant, and of a map's entry."""

from __future__ import annotations

import gdb

from .library import view_of
from .objects import actual, field_name, members
from .views import Entry, Item, Variant


def computed_members(item: Item, is_rust: bool) -> dict[str, Item] | None:
    if isinstance(item, Entry):
        return dict(zip(("0", "1") if is_rust else ("first", "second"), item))
    view = view_of(item) if is_rust else None
    return view.fields if isinstance(view, Variant) else None


def member(item: Item, name: str, is_rust: bool) -> Item | None:
    """That of the declared type if it has one, and else that of the type which the object really has."""
    computed = computed_members(item, is_rust)
    if computed is not None or not isinstance(item, gdb.Value):
        return (computed or {}).get(name)
    found = declared_member(item, name)
    return declared_member(actual(item), name) if found is None else found


def declared_member(value: gdb.Value, name: str) -> gdb.Value | None:
    """Bases come first, so the last with the name hides the others."""
    namesakes = [holder[field] for holder, field in members(value) if name in (field.name, field_name(field))]
    return namesakes[-1] if namesakes else None


def member_names(item: Item, is_rust: bool) -> list[str]:
    computed = computed_members(item, is_rust)
    if computed is not None or not isinstance(item, gdb.Value):
        return list(computed or {})
    return [field_name(field) for _, field in members(actual(item))]
