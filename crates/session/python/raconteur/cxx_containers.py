"""The containers of libstdc++ and libc++.

A container's own members are found by name, since an optimiser may have spread it over registers. Its nodes are
read by offset, which each library's ABI fixes, since the debug info often lacks their types.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Literal

import gdb

from .objects import WORD, address_of, aligned, at, bare, inside, is_incomplete, last_name, read, scalar, size_of, word
from .views import Collection, Entry, Item, Keys, contiguous, indexed, linked

# A balanced tree of 2^64 nodes is less deep.
MAX_DEPTH = 128


def is_libcxx(value: gdb.Value) -> bool:
    return (bare(value.type).name or "").startswith(("std::__1::", "std::__2::"))


def argument(value: gdb.Value, index: int = 0) -> gdb.Type:
    return bare(value.type).template_argument(index)


def number(value: gdb.Value, *names: str) -> gdb.Value:
    """libc++ wraps many members in a pair with an empty allocator."""
    return scalar(inside(value, *names))


def libcxx_letters(start: int, width: int = 1) -> tuple[int, int]:
    """Their address and their number. The lowest bit tells a long string, whose letters lie elsewhere."""
    first = read(start, 1)[0]
    return (word(start + 2 * WORD), word(start + WORD)) if first & 1 else (start + width, first >> 1)


def string(value: gdb.Value) -> Collection:
    letter = argument(value)
    if is_libcxx(value):
        return contiguous(letter, *libcxx_letters(address_of(value), letter.sizeof), is_text=True)
    if is_incomplete(value.type):
        return contiguous(letter, word(address_of(value)), word(address_of(value) + WORD), is_text=True)
    return contiguous(letter, int(value["_M_dataplus"]["_M_p"]), inside(value, "_M_string_length"), is_text=True)


def string_view(value: gdb.Value) -> Collection:
    start, size = inside(value, "_M_str", "__data", "__data_"), inside(value, "_M_len", "__size", "__size_")
    return contiguous(argument(value), int(start), size, is_text=True)


def span(value: gdb.Value) -> Collection:
    extent = int((bare(value.type).name or "").rpartition(",")[2].strip(" >ULul"))
    size = extent if 0 <= extent < 1 << 63 else number(value, "_M_extent", "__size", "__size_")
    return contiguous(argument(value), int(inside(value, "_M_ptr", "__data", "__data_")), size)


def initializer_list(value: gdb.Value) -> Collection:
    return contiguous(argument(value), int(inside(value, "_M_array", "__begin_")), inside(value, "_M_len", "__size_"))


def vector(value: gdb.Value) -> Collection:
    type_, start = argument(value), int(number(value, "_M_start", "__begin_"))
    if bare(type_).code == gdb.TYPE_CODE_BOOL:
        return bits(value, start)

    def count_to(*names: str) -> gdb.Value:
        end = number(value, *names)
        return end if end.is_optimized_out else gdb.Value((int(end) - start) // size_of(type_))

    view = contiguous(type_, start, count_to("_M_finish", "__end_"))
    view.methods["capacity"] = lambda: count_to("_M_end_of_storage", "__end_cap_", "__cap_")
    return view


def bits(value: gdb.Value, start: int) -> Collection:
    if is_libcxx(value):
        size = int(value["__size_"])
    else:
        end = inside(value, "_M_finish")
        size = (int(end["_M_p"]) - start) * 8 + int(end["_M_offset"])
    return indexed(size, lambda n: gdb.Value(read(start + n // 8, 1)[0] >> n % 8 & 1).cast(argument(value)))


def deque(value: gdb.Value) -> Collection:
    """A table of blocks, of which the first is used from somewhere in its middle."""
    type_, stride = argument(value), size_of(argument(value))
    size: gdb.Value | int
    if is_libcxx(value):
        per_block = max(4096 // stride, 16)
        table, skipped = int(value["__map_"]["__begin_"]), int(value["__start_"])
        size = scalar(value["__size_"])
    else:
        per_block = max(512 // stride, 1)
        first, end = inside(value, "_M_start"), inside(value, "_M_finish")
        table = int(first["_M_node"])
        skipped, in_last = ((int(it["_M_cur"]) - int(it["_M_first"])) // stride for it in (first, end))
        size = (int(end["_M_node"]) - table) // WORD * per_block + in_last - skipped

    def element(index: int) -> Item:
        block, within = divmod(skipped + index, per_block)
        return at(type_, word(table + block * WORD) + within * stride)

    return indexed(size, element)


def chain(node: int, link: int = 0) -> Iterator[int]:
    seen = set()
    while node and node not in seen:
        seen.add(node)
        yield node
        node = word(node + link)


def in_node(links: int, key: gdb.Type, mapped: gdb.Type | None = None) -> Callable[[int], Item]:
    """Reads the element of a node, which follows so many bytes of links."""
    if mapped is None:
        return lambda node: at(key, node + aligned(links, key))
    first = aligned(links, key, mapped)
    second = aligned(first + size_of(key), mapped)
    return lambda node: Entry(at(key, node + first), at(mapped, node + second))


def tree_links(value: gdb.Value) -> int:
    """Three pointers and a colour, after which libc++ has no padding."""
    return 3 * WORD + 1 if is_libcxx(value) else 4 * WORD


def hash_links(value: gdb.Value) -> int:
    return 2 * WORD if is_libcxx(value) else WORD


def double_list(value: gdb.Value) -> Collection:
    first, size = int(inside(value, "_M_next", "__next_")), number(value, "_M_size", "__size_alloc_", "__size_")
    link = WORD if is_libcxx(value) else 0
    return Collection("sequence", size, linked(size, lambda: chain(first, link), in_node(2 * WORD, argument(value))))


def forward_list(value: gdb.Value) -> Collection:
    nodes, element = list(chain(int(inside(value, "_M_next", "__next_")))), in_node(WORD, argument(value))
    return indexed(len(nodes), lambda index: element(nodes[index]))


def keyed(value: gdb.Value, size: gdb.Value, nodes: Callable[[], Iterator[int]], links: int) -> Collection:
    name = last_name(bare(value.type).name or "")
    kind: Literal["set", "map", "multimap"] = "set" if "set" in name else "multimap" if "multi" in name else "map"
    types = [argument(value)] if kind == "set" else [argument(value), argument(value, 1)]
    offset = aligned(links, *types)
    keys = Keys(types[0], lambda: (node + offset for node in nodes()))
    return Collection(kind, size, linked(size, nodes, in_node(links, *types)), keys=keys)


def tree(value: gdb.Value) -> Collection:
    root, left = int(inside(value, "_M_parent", "__left_")), 0 if is_libcxx(value) else 2 * WORD

    def in_order() -> Iterator[int]:
        node = root
        above: list[int] = []
        while (node or above) and len(above) < MAX_DEPTH:
            if node:
                above.append(node)
                node = word(node + left)
            else:
                yield above[-1]
                node = word(above.pop() + left + WORD)

    return keyed(value, number(value, "_M_node_count", "__pair3_", "__size_"), in_order, tree_links(value))


def hash_table(value: gdb.Value) -> Collection:
    table = inside(value, "_M_h", "__table_")
    first = int(number(table, "_M_before_begin", "__p1_", "__first_node_"))
    size = number(table, "_M_element_count", "__p2_", "__size_")
    return keyed(value, size, lambda: chain(first), hash_links(value))


READERS: dict[str, Callable[[gdb.Value], Collection]] = {
    "basic_string": string,
    "basic_string_view": string_view,
    "span": span,
    "initializer_list": initializer_list,
    "vector": vector,
    "deque": deque,
    "list": double_list,
    "forward_list": forward_list,
    **dict.fromkeys(["map", "multimap", "set", "multiset"], tree),
    **dict.fromkeys(["unordered_map", "unordered_multimap", "unordered_set", "unordered_multiset"], hash_table),
}
