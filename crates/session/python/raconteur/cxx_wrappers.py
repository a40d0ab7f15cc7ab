"""The types of libstdc++ and libc++ that hold or point to one value or a few, and their iterators."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

import gdb

from .cxx_containers import argument, hash_links, in_node, is_libcxx, number, tree_links
from .objects import WORD, address_of, at, bare, data_fields, inside, last_name, read, scalar
from .views import Collection, Cursor, Pointer, Variant, View, indexed, option


def tuple_elements(value: gdb.Value) -> Iterator[tuple[int, gdb.Value]]:
    """Each element is in a base of its own, whose first template argument is its index."""
    leaf = re.match(r"[\w:]*(?:_Head_base|__tuple_leaf)<(\d+)", bare(value.type).name or "")
    for field in data_fields(value.type):
        if leaf:
            yield int(leaf[1]), value[field]
        else:
            yield from tuple_elements(value[field])


def tuple_(value: gdb.Value) -> Collection:
    elements = dict(tuple_elements(value))
    return indexed(len(elements), elements.__getitem__)


def smart_pointer(raw: gdb.Value) -> Pointer:
    return Pointer(raw.dereference, raw, methods={"get": lambda: raw})


def unique_ptr(value: gdb.Value) -> Pointer:
    return smart_pointer(number(value, "__ptr_") if is_libcxx(value) else dict(tuple_elements(value))[0])


def shared_ptr(value: gdb.Value) -> Pointer:
    def use_count() -> gdb.Value:
        # The count follows the control block's vtable pointer. libc++ counts from -1.
        block = int(number(value, "_M_refcount", "__cntrl_"))
        count = int.from_bytes(read(block + WORD, 4), "little", signed=True) + is_libcxx(value) if block else 0
        return gdb.Value(count)

    raw = inside(value, "_M_ptr", "__ptr_")
    view = smart_pointer(raw)
    view.methods.update(
        use_count=use_count,
        expired=lambda: gdb.Value(use_count() == 0),
        lock=lambda: smart_pointer(raw if use_count() else gdb.Value(0).cast(raw.type)),
    )
    return view


def cell(target: Callable[[], gdb.Value], method: str) -> Pointer:
    return Pointer(target, accessor=f".{method}()", methods={method: target})


def optional(value: gdb.Value) -> Variant:
    is_engaged = inside(value, "_M_engaged", "__engaged_")
    return option(inside(value, "_M_value", "__val_") if is_engaged else None)


def variant(value: gdb.Value) -> Variant:
    index, union = int(inside(value, "_M_index", "__index")), inside(value, "_M_u", "__data")
    for _ in range(index):
        union = inside(union, "_M_rest", "__tail")
    head = inside(union, "_M_first", "__head")
    held = inside(head, "_M_storage", "__value")
    # Before C++20, libstdc++ keeps a type that has a destructor as bytes.
    if last_name(bare(held.type).name or "") == "__aligned_membuf":
        held = at(argument(held), address_of(held))
    return Variant(str(index), {str(index): held})


def node_iterator(value: gdb.Value, links: int) -> Cursor:
    """libc++ wraps a map's element, in an iterator that wraps another."""
    type_ = argument(value)
    while True:
        type_ = bare(type_)
        name = last_name(type_.name or "")
        if type_.code == gdb.TYPE_CODE_PTR and "__hash_node<" in str(type_):
            type_ = type_.target()
        elif name.startswith(("__tree_", "__hash_")) and name.endswith(("iterator", "node")):
            type_ = type_.template_argument(0)
        else:
            break
    types = [type_.template_argument(n) for n in (0, 1)] if name.endswith("_value_type") else [type_]
    node = int(scalar(value))
    return Cursor(in_node(links, *types)(node) if node else None)


def both_forms(template: str) -> list[str]:
    return [template.format(""), template.format("const_")]


READERS: dict[str, Callable[[gdb.Value], View]] = {
    "tuple": tuple_,
    "unique_ptr": unique_ptr,
    "shared_ptr": shared_ptr,
    "weak_ptr": shared_ptr,
    "optional": optional,
    "variant": variant,
    "reference_wrapper": lambda value: cell(scalar(value).dereference, "get"),
    "atomic": lambda value: cell(lambda: inside(value, "_M_i", "_M_p", "_M_fp", "__a_value"), "load"),
    **dict.fromkeys(
        ["__normal_iterator", "__wrap_iter"], lambda value: Cursor(scalar(value).dereference(), raw=scalar(value))
    ),
    **dict.fromkeys(
        ["_Deque_iterator", "__deque_iterator"], lambda value: Cursor(inside(value, "_M_cur", "__ptr_").dereference())
    ),
    **dict.fromkeys(
        both_forms("_List_{}iterator") + both_forms("__list_{}iterator"), lambda value: node_iterator(value, 2 * WORD)
    ),
    **dict.fromkeys(
        both_forms("_Rb_tree_{}iterator") + both_forms("__tree_{}iterator") + both_forms("__map_{}iterator"),
        lambda value: node_iterator(value, tree_links(value)),
    ),
    **dict.fromkeys(
        both_forms("_Node_{}iterator") + both_forms("__hash_{}iterator") + both_forms("__hash_map_{}iterator"),
        lambda value: node_iterator(value, hash_links(value)),
    ),
}
