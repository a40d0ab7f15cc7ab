"""Evaluates the tree that raconteur's parser made of an expression."""

from __future__ import annotations

import inspect
import re
from contextlib import suppress
from typing import Any

import gdb

from . import frames
from .compare import ORDERS, VariantName, equal, number, ordered, truth
from .library import autoderef, is_pointer, target_of, unwrapped, view_of
from .members import member, member_names
from .methods import FUNCTIONS, Method, methods_of, std_get, subrange, subscript
from .mistakes import AbsentError, MistakeError
from .objects import (
    RECORDS,
    code_of,
    held,
    language,
    last_name,
    members,
    referent,
    size_of,
)
from .rust import unresolved
from .show import noun
from .views import Borrow, Collection, Cursor, Item, Pointer, Variant, option

# A node of `expression::Node`, as JSON.
Node = dict[str, Any]
# In any other language, gdb reads the whole expression.
LANGUAGES = ("c", "c++", "rust", "asm", "minimal", "unknown")
CONSTANTS: dict[str, Item] = {
    **dict.fromkeys(["nullopt", "std::nullopt"], option(None)),
    **dict.fromkeys(["NULL", "nullptr"], gdb.Value(0)),
    "std::string::npos": gdb.Value((1 << 64) - 1),
}


def as_pointer(item: Item) -> Item:
    """The address of what is borrowed, if it has one."""
    target = item.target if isinstance(item, Borrow) else None
    return target.address if isinstance(target, gdb.Value) and target.address is not None else item


def is_looked_through(value: gdb.Value, node: Node) -> bool:
    """Whether, as an operand of the node, it is to be taken for the number or the pointer that it wraps."""
    is_arithmetic = node["kind"] == "binary" and not node["is"].endswith(("=", "@"))
    return (is_arithmetic or node["kind"] == "cast") and isinstance(view_of(value), (Cursor, Pointer))


class Expression:
    def __init__(self, source: str, trees: list[Node]) -> None:
        """`trees` has the tree as C has it, and then as Rust has it if that is another. It is empty for bad syntax."""
        self.source = source
        self.encoded = source.encode()
        tongue = language()
        self.is_rust = tongue == "rust"
        self.tree = trees[-1 if self.is_rust else 0] if trees and tongue in LANGUAGES else None

    def value(self) -> Item:
        if self.tree is None:
            return gdb.parse_and_eval(self.source)
        try:
            return self.evaluate(self.tree)
        except MistakeError as mistake:
            if not re.search("type name|syntax error", str(mistake)):
                raise
            # The parser took a type for a variable.
            try:
                return gdb.parse_and_eval(self.source)
            except gdb.error:
                raise mistake from None

    def bit_field(self) -> tuple[gdb.Value, gdb.Field] | None:
        """The bit-field that it names, with the object that holds it."""
        if self.tree is None or self.tree["kind"] != "member":
            return None
        objects = (item for item in autoderef(self.evaluate(self.tree["operands"][0])) if isinstance(item, gdb.Value))
        fields = (found for item in objects if code_of(item) in RECORDS for found in members(item))
        return next((found for found in fields if found[1].name == self.tree["is"]["name"] and found[1].bitsize), None)

    def holds(self) -> bool:
        """As a condition. One about something that is not there, such as a key, does not hold."""
        try:
            return truth(self.value())
        except AbsentError:
            return False

    def evaluate(self, node: Node) -> Item:
        try:
            result = getattr(self, "on_" + node["kind"], self.by_gdb)(node, *node.get("operands", []))
        except gdb.error as error:
            mistake = MistakeError(str(error))
            mistake.span = node["span"]
            raise mistake from None
        except MistakeError as mistake:
            mistake.span = mistake.span or (node["is"]["span"] if node["kind"] == "member" else node["span"])
            raise
        if isinstance(result, bool):
            # C has no type of its own for it.
            return gdb.parse_and_eval("1 == 1" if result else "1 == 0")
        item: Item = gdb.Value(result) if isinstance(result, int) else result
        return item

    def argument(self, node: Node) -> Item:
        """An operand that is only compared, and so may be a tuple, the reference of a literal, or a bare variant."""
        kind, operands = node["kind"], node.get("operands", [])
        if kind == "tuple":
            return tuple(map(self.argument, operands))
        if self.is_rust and (kind, node.get("is")) == ("unary", "&"):
            return Borrow(self.argument(operands[0]))
        try:
            return self.evaluate(node)
        except MistakeError as mistake:
            if kind != "name" or not re.search("No symbol|no field|Found type|not found", str(mistake)):
                raise
            return VariantName(last_name(node["is"]), error=mistake)

    def by_gdb(self, node: Node, *operands: Node) -> gdb.Value:
        """Has gdb evaluate the node's own text, in which the operands that are more than a word are filled in."""
        text, copied = b"", node["span"]["start"]
        for operand in operands:
            if operand["kind"] not in ("name", "number", "text") or self.names_wrapper(operand, node):
                item = unwrapped(self.evaluate(operand))
                value = item if isinstance(item, gdb.Value) and not is_looked_through(item, node) else number(item)
                text += self.encoded[copied : operand["span"]["start"]] + f" {held.spell(value)}".encode()
                copied = operand["span"]["end"]
        return gdb.parse_and_eval((text + self.encoded[copied : node["span"]["end"]]).decode())

    def on_name(self, node: Node) -> Item:
        if self.is_rust and node["is"] == "None":
            return VariantName("None")
        return CONSTANTS[node["is"]] if node["is"] in CONSTANTS else self.by_gdb(node)

    def on_text(self, node: Node) -> Item:
        return bytes(node["is"])

    def on_conditional(self, _: Node, test: Node, then: Node, otherwise: Node) -> Item:
        return self.evaluate(then if truth(self.evaluate(test)) else otherwise)

    def on_unary(self, node: Node, operand: Node) -> Item | int:
        symbol = node["is"]
        if symbol not in ("*", "&", "!", "sizeof") or (symbol, operand["kind"]) == ("sizeof", "name"):
            return self.by_gdb(node, operand)
        item = self.evaluate(operand)
        if symbol == "*":
            return self.dereference(item)
        item = unwrapped(item) if symbol == "!" or isinstance(item, Borrow) else item
        if symbol == "!" and not self.is_rust:
            return not truth(item)
        if not isinstance(item, gdb.Value):
            if symbol == "sizeof":
                return self.by_gdb(node, operand)
            raise MistakeError(f"{noun(item)} is computed, and has no address")
        if symbol == "sizeof":
            return size_of(referent(item).type)
        if symbol == "&" and item.address is not None:
            return item.address.cast(unresolved(item.type).pointer()) if self.is_rust else item.address
        # gdb says in which register a variable is only if it is given the name.
        return (
            self.by_gdb(node, operand) if operand["kind"] == "name" else gdb.parse_and_eval(symbol + held.spell(item))
        )

    def dereference(self, item: Item) -> Item:
        target, view = target_of(item), view_of(item)
        if target is not None:
            return target
        if isinstance(view, Cursor) or (isinstance(view, Variant) and view.name == "None" and not self.is_rust):
            raise AbsentError("it is at the end" if isinstance(view, Cursor) else "the optional is empty")
        if self.is_rust and isinstance(view, Collection):
            return item
        if isinstance(item, gdb.Value) and code_of(referent(item)) not in RECORDS:
            return gdb.parse_and_eval("*" + held.spell(item))
        raise MistakeError(f"{noun(item)} is not a pointer")

    def on_binary(self, node: Node, left: Node, right: Node) -> Item | bool:
        symbol = node["is"]
        if symbol == "&&":
            return truth(self.evaluate(left)) and truth(self.evaluate(right))
        if symbol == "||":
            try:
                if truth(self.evaluate(left)):
                    return True
            except AbsentError:
                pass
            return truth(self.evaluate(right))
        if symbol not in ("==", "!=", *ORDERS):
            return self.by_gdb(node, left, right)
        first, second = self.argument(left), self.argument(right)
        if self.is_rust and (is_pointer(first) or is_pointer(second)):
            first, second = as_pointer(first), as_pointer(second)
        if self.is_rust and is_pointer(first) and is_pointer(second):
            # References are compared by their targets, but gdb cannot tell one from a raw pointer.
            targets = target_of(first), target_of(second)
            if targets[0] is not None and targets[1] is not None and view_of(targets[0]):
                first, second = targets[0], targets[1]
        elif self.is_rust:
            first, second = self.referent(first, right), self.referent(second, left)
        return ordered(symbol, first, second) if symbol in ORDERS else equal(first, second) == (symbol == "==")

    def referent(self, item: Item, other: Node) -> Item:
        """The number that the item points to, if it is compared with a decimal literal, which is no address."""
        start, end = other["span"]["start"], other["span"]["end"]
        literal = self.encoded[start:end].decode().lstrip("-")
        is_decimal = literal[:1].isdigit() and literal != "0" and not literal.startswith("0x")
        target = target_of(item) if is_decimal and is_pointer(item) else None
        return item if target is None else target

    def names_wrapper(self, operand: Node, node: Node) -> bool:
        """Whether the operand is the name of an iterator, an atomic or the like, which gdb would not look through."""
        with suppress(gdb.error):
            return operand["kind"] == "name" and is_looked_through(gdb.parse_and_eval(operand["is"]), node)
        return False

    def on_index(self, node: Node, whole: Node, index: Node) -> Item:
        item = self.evaluate(whole)
        is_raw = isinstance(item, gdb.Value) and code_of(referent(item)) in (gdb.TYPE_CODE_PTR, gdb.TYPE_CODE_ARRAY)
        # C's arrays have no bounds, and a user may well want to see what lies past one.
        for level in autoderef(item) if self.is_rust or not is_raw else []:
            view = view_of(level)
            if isinstance(view, Collection):
                return self.slice(view, index) if index["kind"] == "range" else subscript(view, self.argument(index))
        if is_raw or isinstance(view_of(item), Pointer):
            return number(item)[int(number(self.evaluate(index)))]
        if isinstance(item, gdb.Value) and code_of(referent(item)) not in RECORDS:
            return self.by_gdb(node, whole, index)
        raise MistakeError(f"{noun(item)} has no elements that can be found without a call into the program")

    def slice(self, view: Collection, node: Node) -> Item:
        ends = [int(number(self.evaluate(end))) for end in node.get("operands", [])]
        start = ends.pop(0) if node["is"]["has_start"] else 0
        return subrange(view, start, ends[0] + node["is"]["is_inclusive"] if ends else view.length)

    def on_member(self, node: Node, whole: Node) -> Item:
        name, item = node["is"]["name"], self.evaluate(whole)
        # A wrapper's private fields count only if what it wraps has none of that name.
        found, innermost = None, item
        for innermost in autoderef(item):
            own = member(innermost, name, self.is_rust)
            found = found if own is None else own
            if own is not None and not isinstance(view_of(innermost), Pointer):
                break
        if found is not None:
            return found
        view = view_of(innermost)
        if isinstance(view, Cursor) or (isinstance(view, Variant) and not self.is_rust and view.name == "None"):
            self.dereference(innermost)
        if name in methods_of(innermost, self.is_rust):
            raise MistakeError(f"`{name}` is a method; write `{name}()`")
        if isinstance(innermost, gdb.Value):
            # A static member, or one with its class's name.
            with suppress(gdb.error):
                return gdb.parse_and_eval(f"{held.spell(innermost)}.{name}")
        raise MistakeError(f"{noun(innermost)} has no member `{name}`", name, member_names(innermost, self.is_rust))

    def on_call(self, node: Node, callee: Node, *arguments: Node) -> Item | int:
        if callee["kind"] == "member":
            return self.call_method(callee, list(arguments))
        name = callee["is"] if callee["kind"] == "name" else ""
        index = re.fullmatch(r"(?:std::)?get<(\d+)>", name)
        if index:
            return self.apply(name, lambda item: std_get(int(index[1]), item), list(arguments))
        if name == "$_local":
            return self.apply(name, lambda text, n: frames.local(text.decode(), int(n)), list(arguments))
        if self.is_rust and last_name(name)[:1].isupper():
            return Variant(last_name(name), {str(n): self.argument(it) for n, it in enumerate(arguments)})
        if name.removeprefix("std::") in FUNCTIONS:
            return self.apply(name, FUNCTIONS[last_name(name)], list(arguments))
        if name.endswith("::strong_count") and len(arguments) == 1:
            method = {"kind": "member", "is": {"name": "strong_count", "span": callee["span"]}, "operands": arguments}
            return self.call_method(method, [])
        return self.by_gdb(node, *arguments)

    def call_method(self, callee: Node, arguments: list[Node]) -> Item | int:
        name, item = callee["is"]["name"], self.evaluate(callee["operands"][0])
        is_arrow = self.encoded[: callee["is"]["span"]["start"]].rstrip().endswith(b"->")
        known: list[str] = []
        levels = autoderef(self.dereference(item) if is_arrow else item)
        for item in levels:
            methods = methods_of(item, self.is_rust)
            if name in methods:
                return self.apply(name, methods[name], arguments)
            known += [f"{it}()" for it in methods]
        if view_of(item) is None:
            known += member_names(item, self.is_rust)
        mistake = MistakeError(f"`{name}()` of {noun(item)} would need a call into the program", f"{name}()", known)
        mistake.span = callee["is"]["span"]
        raise mistake

    def apply(self, name: str, function: Method, arguments: list[Node]) -> Item | int:
        try:
            inspect.signature(function).bind(*arguments)
        except TypeError:
            raise MistakeError(f"`{name}` takes another number of arguments") from None
        return function(*map(self.argument, arguments))
