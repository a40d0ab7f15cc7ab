"""The fields, the elements or the target of a value, each with an expression for it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import gdb

from .compare import is_text, pieces
from .library import is_pointer, target_of, text_of, view_of
from .objects import RECORDS, WHOLE_NUMBERS, actual, bare, code_of, field_name, last_name, members, referent
from .show import quoted, show
from .views import Borrow, Collection, Cursor, Entry, Item, Pointer, Variant

# A longer key is named by its position, so that expressions stay within their limit.
MAX_KEY_BYTES = 100


@dataclass
class Part:
    name: str
    item: Item
    expression: str
    key: str | None = None


def operand(expression: str) -> str:
    """Fit to be followed by `.` or `[`. Only a `*` in front makes a part's expression unfit."""
    return f"({expression})" if expression.startswith("*") else expression


def has_parts(item: Item) -> bool:
    view = view_of(item)
    if isinstance(view, Collection):
        return view.kind != "text" and view.length > 0
    if isinstance(view, Variant):
        return bool(view.fields)
    if isinstance(view, Borrow):
        return has_parts(view.target)
    if isinstance(view, Pointer):
        return view.raw is None or int(view.raw) != 0
    if isinstance(item, gdb.Value) and code_of(referent(item)) in RECORDS:
        return next(members(actual(referent(item))), None) is not None
    return isinstance(item, Entry) or target_of(item) is not None


class Lister:
    def __init__(self, is_rust: bool) -> None:
        self.is_rust = is_rust

    def parts(self, item: Item, expression: str, start: int) -> Iterator[Part]:
        view = view_of(item)
        if isinstance(view, Borrow):
            return self.parts(view.target, expression, start)
        if isinstance(view, Collection):
            return self.elements(view, operand(expression), start)
        target = None if isinstance(view, Variant) else target_of(item)
        if target is None:
            is_pointed_to = expression.startswith("*") and not self.is_rust and view is None
            prefix = operand(expression[1:]) + "->" if is_pointed_to else operand(expression) + "."
            return iter(self.fields(item, prefix)[start:])
        accessor = view.accessor if isinstance(view, Pointer) else None
        whole = operand(expression) + accessor if accessor else "*" + expression
        inner = view_of(target)
        is_pointer_too = is_pointer(target) or isinstance(inner, (Pointer, Cursor))
        if not has_parts(target) or (is_pointer_too and not self.is_rust):
            return iter([Part("*" if accessor is None else "value", target, whole)][start:])
        # Rust looks through pointers by itself, but only to a field, an element or a method.
        is_cell = isinstance(inner, Pointer) and inner.accessor is not None
        is_found = self.is_rust and not accessor and (is_cell or not is_pointer_too)
        return self.parts(target, expression if is_found else whole, start)

    def fields(self, item: Item, prefix: str) -> list[Part]:
        view = view_of(item)
        if isinstance(view, Variant) and not self.is_rust:
            spelled = f"std::get<{view.name}>({prefix[:-1]})" if view.name.isdigit() else prefix + "value()"
            return [Part("value", payload, spelled) for payload in view.fields.values()]
        if isinstance(view, Variant):
            unwrap = {"Some": "unwrap()", "Ok": "unwrap()", "Err": "unwrap_err()"}.get(view.name)
            return [Part(name, it, prefix + (unwrap or name)) for name, it in view.fields.items()]
        if isinstance(item, Entry):
            return [Part(name, it, prefix + name) for name, it in zip(("first", "second"), item)]
        found = list(members(actual(referent(item)))) if isinstance(item, gdb.Value) else []
        counts = Counter(field.name for _, field in found)
        parts = []
        for holder, field in found:
            owner = last_name(bare(holder.type).name or "") + "::" if counts[field.name] > 1 else ""
            parts.append(Part(owner + field_name(field), holder[field], prefix + owner + field_name(field)))
        return parts

    def elements(self, view: Collection, whole: str, start: int) -> Iterator[Part]:
        for index, element in enumerate(view.elements_from(start), start):
            if view.is_map and isinstance(element, Entry):
                key = self.literal(element.first) if view.kind == "map" else None
                expression = f"{whole}[{key}]" if key else f"{whole}.values()[{index}]"
                yield Part(f"[{show(element.first)}]", element.second, expression, show(element.first))
            else:
                yield Part(f"[{index}]", element, f"{whole}[{index}]")

    def literal(self, key: Item) -> str | None:
        """Text that equals the key, if there is any."""
        if not isinstance(key, gdb.Value):
            return None
        view = view_of(key)
        meant = view.target() if self.is_rust and isinstance(view, Pointer) else key
        if is_text(meant):
            text = text_of(meant, MAX_KEY_BYTES) or b""
            return quoted(text).replace("$", "\\044") if len(text) < MAX_KEY_BYTES else None
        if code_of(key) == gdb.TYPE_CODE_PTR:
            return hex(int(key))
        if code_of(key) in WHOLE_NUMBERS:
            name = str(key)
            is_named = code_of(key) != gdb.TYPE_CODE_INT and name.replace("::", "").isidentifier()
            return name if is_named else str(int(key)) if key.type.sizeof <= 8 and int(key) < 1 << 63 else None
        literals = [self.literal(piece) for piece in pieces(key) or []]
        if len(literals) < 2 or None in literals:
            return None
        return ("({})" if self.is_rust else "{{{}}}").format(", ".join(map(str, literals)))
