"""The command `raconteur REQUEST`, which takes JSON and prints JSON. `script.rs` is its other end."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any

import gdb

from . import frames
from .evaluate import Expression
from .library import is_pointer, target_of, view_of
from .mistakes import MistakeError
from .objects import RECORDS, REFERENCES, actual, bare, code_of, forget, referent, short_name
from .parts import Lister, Part, has_parts
from .show import register_printers, show, type_name
from .views import Borrow, Item, Pointer

Json = dict[str, Any]


def pointing(item: Item) -> Json:
    """Where a smart pointer points, and what kind of object a pointer of any kind really leads to."""
    view = view_of(item)
    raw = view.raw if isinstance(view, Pointer) else None
    facts: Json = {} if raw is None else {"points_to": hex(int(raw))}
    is_reference = isinstance(item, gdb.Value) and code_of(item) in REFERENCES
    target = target_of(item) if raw is not None or is_pointer(item) else item if is_reference else None
    if isinstance(target, gdb.Value):
        declared = referent(target)
        if actual(declared) is not declared or (raw is not None and "dyn " in str(bare(raw.type).target())):
            facts["dynamic_type"] = short_name(actual(declared).type)
    return facts


def meant(item: Item) -> Item:
    """What is shown for an item: a whole object for its base, and a number or a pointer for a reference to one."""
    if not isinstance(item, gdb.Value):
        return item
    is_scalar_reference = code_of(item) in REFERENCES and bare(bare(item.type).target()).code not in RECORDS
    return referent(item) if is_scalar_reference else actual(item)


def describe(part: Part) -> Json:
    item = part.item.target if isinstance(part.item, Borrow) else part.item
    facts: Json = {"name": part.name, "expression": part.expression, "key": part.key, "type": type_name(item)}
    try:
        facts["text"] = {"Ok": show(meant(item))}
    except gdb.error as error:
        facts["text"] = {"Err": str(error)}
    try:
        facts["has_parts"] = has_parts(item)
        facts.update(pointing(item))
    except (gdb.error, RuntimeError) as error:
        # Its text says so if it cannot be read, but a toolchain's printer gives none for what is optimised out.
        if "optimized out" in str(error):
            facts["text"] = {"Err": str(error)}
    return facts


def parsed(request: Json) -> Expression:
    return Expression(request["source"], request["trees"])


def evaluate(request: Json) -> Json:
    return describe(Part(request["source"], parsed(request).value(), request["source"]))


def expand(request: Json) -> list[Json]:
    expression, page = parsed(request["whole"]), request["page"]
    lister, tree = Lister(expression.is_rust), expression.tree or {}
    if (tree.get("kind"), tree.get("is"), expression.source[0]) == ("unary", "*", "*"):
        # Parts' expressions allow for a `*` in front.
        tree = tree["operands"][0]
    is_operand = tree.get("kind") in ("name", "member", "index", "call") or expression.source.isidentifier()
    whole = Part("", expression.value(), expression.source if is_operand else f"({expression.source})")
    for index in request["path"]:
        part = next(lister.parts(whole.item, whole.expression, index), None)
        if part is None:
            raise MistakeError(f"`{expression.source}` has no part {index} there; expand it afresh")
        whole = part
    parts = lister.parts(whole.item, whole.expression, page["start"])
    return [describe(part) for part in islice(parts, page["end"] - page["start"])]


def referred_to(value: gdb.Value) -> Json:
    """Where a reference to a number or a string leads, so that one which dangles can be told."""
    with suppress(gdb.error):
        if code_of(value) in REFERENCES and not has_parts(value) and value.address is not None:
            return {"points_to": hex(int(value.address))}
    return {}


def variables(_: Json) -> list[Json]:
    frame, seen, listed = gdb.selected_frame(), Counter[str](), []
    for symbol in frames.variables(frame):
        name = symbol.name
        is_found = not seen[name] and name.isidentifier()
        expression = name if is_found else f"$_local({json.dumps(name)}, {seen[name]})"
        seen[name] += 1
        try:
            value = symbol.value(frame)
            facts = {**describe(Part(name, value, expression)), **referred_to(value)}
        except gdb.error as error:
            facts = {"name": name, "expression": expression, "type": str(symbol.type), "text": {"Err": str(error)}}
        listed.append({**facts, "is_argument": symbol.is_argument})
    return listed


def stand_in(request: Json) -> str:
    """An expression of the same type that gdb can read by itself."""
    item = parsed(request).value()
    item = item.target if isinstance(item, Borrow) else item
    if not isinstance(item, gdb.Value):
        raise MistakeError(f"it is a computed {type_name(item)}, which has no type in the program")
    is_in_memory = item.address is not None and code_of(item) not in REFERENCES
    gdb.set_convenience_variable("_typed", item.address if is_in_memory else item)
    return "*$_typed" if is_in_memory else "$_typed"


def bit_field(request: Json) -> Json | None:
    """The bytes that hold a bit-field. `$_holder` is left pointing to its object."""
    holder, field = parsed(request).bit_field() or (None, None)
    if holder is None or field is None or field.bitpos is None or holder.address is None:
        return None
    gdb.set_convenience_variable("_holder", holder.address)
    first, end = field.bitpos // 8, (field.bitpos + field.bitsize + 7) // 8
    return {"name": field.name, "address": int(holder.address) + first, "size": end - first}


class Conditions(gdb.Function):
    """`$_holds(N)`: a condition that gdb tests by itself, for a breakpoint in a live process."""

    def __init__(self) -> None:
        super().__init__("_holds")
        self.kept: list[Json] = []

    def keep(self, request: Json) -> str:
        if request not in self.kept:
            self.kept.append(request)
        return f"$_holds({self.kept.index(request)})"

    def invoke(self, *arguments: gdb.Value) -> bool:
        forget()
        try:
            return parsed(self.kept[int(arguments[0])]).holds()
        except MistakeError as mistake:
            raise gdb.GdbError(str(mistake)) from None


HANDLERS: dict[str, Callable[[Json], object]] = {
    "evaluate": evaluate,
    "print": lambda request: show(parsed(request).value()),
    "holds": lambda request: parsed(request).holds(),
    "expand": expand,
    "variables": variables,
    "names": lambda request: sorted(set(frames.visible_names(request["pc"]))),
    "stand_in": stand_in,
    "bit_field": bit_field,
    "keep": Conditions().keep,
}


class Command(gdb.Command):
    """Answers a request of raconteur's."""

    def invoke(self, argument: str, from_tty: bool) -> None:
        request = json.loads(argument)
        forget()
        register_printers()
        reply: Json
        try:
            reply = {"Ok": HANDLERS[request["ask"]](request)}
        except MistakeError as error:
            known = list(dict.fromkeys(error.known))
            reply = {"Err": {"message": str(error), "span": error.span, "name": error.name, "known": known}}
        except (gdb.error, RuntimeError, OverflowError) as error:
            reply = {"Err": {"message": str(error), "known": []}}
        # Warnings may come before it.
        gdb.write("\n" + json.dumps(reply))


def register() -> None:
    Command("raconteur", gdb.COMMAND_NONE)
