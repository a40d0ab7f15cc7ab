"""What a library's object is to its user, whichever library made it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, NamedTuple, TypeVar, Union

import gdb

from .objects import at, size_of

Place = TypeVar("Place")


class Keys(NamedTuple):
    """Where the keys of a collection lie, in its order, so that a search need not make a value of each."""

    type: gdb.Type
    addresses: Callable[[], Iterable[int]]


@dataclass
class Collection:
    """Elements in their order. Those of a map are entries."""

    kind: Literal["sequence", "text", "set", "map", "multimap"]
    # The program's own count where it keeps one, so that a size can be watched.
    size: gdb.Value | int
    elements_from: Callable[[int], Iterator[Item]]
    # Where the elements lie side by side, a pointer to the first.
    data: gdb.Value | None = None
    keys: Keys | None = None
    methods: dict[str, Callable[[], Item]] = field(default_factory=dict)

    @property
    def length(self) -> int:
        return int(self.size)

    @property
    def is_map(self) -> bool:
        return self.kind in ("map", "multimap")


class Entry(NamedTuple):
    first: Item
    second: Item


@dataclass
class Pointer:
    """A smart pointer, or a cell or a lock, which holds its target in itself."""

    target: Callable[[], Item]
    raw: gdb.Value | None = None
    # What follows an expression for a cell to name its target. A pointer takes a `*` in front instead.
    accessor: str | None = None
    methods: dict[str, Callable[[], Item]] = field(default_factory=dict)


@dataclass
class Borrow:
    """A reference that an expression made, as `m.get(&k)` does. It is shown and watched as its target."""

    target: Item


@dataclass
class Variant:
    """The live variant of a Rust enum, a `std::optional` or a `std::variant`."""

    name: str
    fields: dict[str, Item] = field(default_factory=dict)
    # The names of the others, where the program's type tells.
    alternatives: Callable[[], list[str]] = list

    @property
    def payload(self) -> Item:
        return next(iter(self.fields.values()), ())


@dataclass
class Cursor:
    """A C++ iterator. That of `end()` has no target."""

    target: Item | None
    within: Collection | None = None
    # Where the elements lie side by side, the pointer that it stands for.
    raw: gdb.Value | None = None


View = Union[Collection, Pointer, Borrow, Variant, Cursor]
# What an expression gives: an object of the program's, a view, a string literal, or a tuple of such.
Item = Union[gdb.Value, View, bytes, "tuple[Item, ...]"]


def key_of(element: Item) -> Item:
    return element.first if isinstance(element, Entry) else element


def option(payload: Item | None) -> Variant:
    return Variant("None") if payload is None else Variant("Some", {"0": payload})


def indexed(size: gdb.Value | int, element: Callable[[int], Item]) -> Collection:
    return Collection("sequence", size, lambda start: map(element, range(start, int(size))))


def contiguous(type_: gdb.Type, address: int, size: gdb.Value | int, is_text: bool = False) -> Collection:
    stride = size_of(type_)
    elements = indexed(size, lambda index: at(type_, address + index * stride)).elements_from
    first = gdb.Value(address).cast(type_.pointer())
    keys = Keys(type_, lambda: (address + index * stride for index in range(int(size))))
    return Collection("text" if is_text else "sequence", size, elements, first, keys)


def linked(
    size: gdb.Value | int, nodes: Callable[[], Iterator[Place]], element: Callable[[Place], Item]
) -> Callable[[int], Iterator[Item]]:
    """The elements of a structure that must be walked. The size ends a walk that rubbish has made a circle."""
    return lambda start: map(element, islice(nodes(), start, min(max(int(size), 0), 1 << 62)))
