"""Rust's enums, its wide pointers, and the types of its standard library."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

import gdb

from .objects import (
    WORD,
    address_of,
    aligned,
    at,
    bare,
    data_fields,
    field_name,
    held,
    inside,
    read,
    scalar,
    word,
)
from .views import Borrow, Collection, Entry, Item, Keys, Pointer, Variant, View, contiguous, indexed, key_of, linked

# A node has at least six children, so no tree in memory is as high.
MAX_HEIGHT = 32
# How many of a hash table's control bytes are read at once.
BATCH = 4096
CELL_METHODS = ["get", "get_mut", "into_inner", "borrow", "borrow_mut", "load"]


def unresolved(type_: gdb.Type) -> gdb.Type:
    """The type as it was declared. gdb gives a value one in which each enum has only its present variant."""
    try:
        declared = gdb.lookup_type(type_.name or "")
    except gdb.error:
        return type_
    return declared if declared.sizeof == type_.sizeof else type_


def enum(value: gdb.Value, live: gdb.Field) -> Variant:
    def alternatives() -> list[str]:
        return [field.name for field in data_fields(unresolved(value.type)) if field.name]

    if value.address is None:
        # Of a value in pieces, gdb's type may have the wrong variant. Its text has the right one.
        path, *rest = re.split(
            r"[({]", re.sub(r"<.*>(?=::)", "", value.format_string(raw=True, max_depth=1)), maxsplit=1
        )
        shown = path.strip().rsplit("::", 1)[-1]
        if shown != live.name and shown in alternatives():
            if rest:
                raise gdb.error(f"the fields of this {shown} have been optimized out")
            return Variant(shown, {}, alternatives)
    content = value[live]
    fields: dict[str, Item] = {field_name(field): content[field] for field in data_fields(content.type)}
    return Variant(live.name or "", fields, alternatives)


def slice_(name: str, type_: gdb.Type, address: int, length: gdb.Value) -> Collection:
    if re.search(r"\b(str|Path|OsStr)(, \S+>|>*)$", name) and "[" not in name:
        return contiguous(gdb.lookup_type("u8"), address, length, is_text=True)
    return contiguous(type_, address, length)


def trait_object(pointer: gdb.Value) -> gdb.Value:
    """gdb knows the type that each vtable is for."""
    return gdb.parse_and_eval("*" + held.spell(pointer))


def built_in(value: gdb.Value) -> View | None:
    """A slice, a trait object or an enum. They have no names to be known by."""
    fields = data_fields(value.type)
    names, name = [field.name for field in fields], bare(value.type).name or ""
    if names == ["data_ptr", "length"]:
        start = value["data_ptr"]
        return slice_(name, start.type.target(), int(start), value["length"])
    if names == ["pointer", "vtable"] and "dyn " in name:
        return Pointer(lambda: trait_object(value), value["pointer"])
    if fields and (bare(fields[-1].type or value.type).name or "") == f"{name}::{names[-1]}":
        # A C++ class may end with a member of a nested type, but not with one that has that type's name.
        return enum(value, fields[-1])
    return None


def buffer(value: gdb.Value) -> tuple[gdb.Type, int, gdb.Value]:
    """The type of the elements of a `Vec` or a `VecDeque`, their address, and the capacity."""
    raw = value["buf"]
    return bare(value.type).template_argument(0), int(scalar(inside(raw, "ptr"))), scalar(inside(raw, "cap"))


def vec(value: gdb.Value) -> Collection:
    type_, address, capacity = buffer(value)
    return replace(contiguous(type_, address, value["len"]), methods={"capacity": lambda: capacity})


def string(value: gdb.Value) -> Collection:
    while "buf" not in [field.name for field in data_fields(value.type)]:
        value = inside(value, "vec", "inner")
    return replace(vec(value), kind="text")


def vec_deque(value: gdb.Value) -> Collection:
    type_, address, capacity = buffer(value)
    head = int(scalar(value["head"]))
    return indexed(value["len"], lambda n: at(type_, address + (head + n) % max(int(capacity), 1) * type_.sizeof))


def hash_map(value: gdb.Value) -> Collection:
    """The slots lie backward from the control bytes. A slot is full if the top bit of its byte is clear."""
    table = inside(value, "table")
    pair = bare(table.type).template_argument(0)
    control, slots = int(scalar(inside(table, "ctrl"))), int(inside(table, "bucket_mask")) + 1

    def full_slots() -> Iterator[int]:
        for start in range(0, slots, BATCH):
            for index, byte in enumerate(read(control + start, min(BATCH, slots - start)), start):
                if byte < 0x80:
                    yield control - (index + 1) * pair.sizeof

    def entry(slot: int) -> Item:
        both = at(pair, slot)
        return Entry(both["__0"], both["__1"])

    size = inside(table, "items")
    key = pair.fields()[0]
    keys = Keys(key.type or pair, lambda: (slot + (key.bitpos or 0) // 8 for slot in full_slots()))
    return Collection("map", size, linked(size, full_slots, entry), keys=keys)


def btree_map(value: gdb.Value) -> Collection:
    """An inner node is a leaf with its edges after it."""
    root, size = built_in(value["root"]), value["length"]
    top = root.payload if isinstance(root, Variant) else None
    if not isinstance(top, gdb.Value):
        return Collection("map", size, lambda _: iter(()))
    first = scalar(top["node"])
    leaf = first.type.target()
    offsets = {field.name: (field.bitpos or 0) // 8 for field in leaf.fields()}
    key, mapped = (bare(value.type).template_argument(index) for index in (0, 1))

    def in_order(node: int, height: int) -> Iterator[tuple[int, int]]:
        count = int.from_bytes(read(node + offsets["len"], 2), "little")
        for index in range(count + 1):
            if 0 < height < MAX_HEIGHT:
                yield from in_order(word(node + leaf.sizeof + index * WORD), height - 1)
            if index < count:
                yield node, index

    def places() -> Iterator[tuple[int, int]]:
        for node, index in in_order(int(first), int(top["height"])):
            yield node + offsets["keys"] + index * key.sizeof, node + offsets["vals"] + index * mapped.sizeof

    entries = linked(size, places, lambda place: Entry(at(key, place[0]), at(mapped, place[1])))
    return Collection("map", size, entries, keys=Keys(key, lambda: (place[0] for place in places())))


def keys_of(view: Collection) -> Collection:
    return replace(view, kind="set", elements_from=lambda start: map(key_of, view.elements_from(start)))


def counted(value: gdb.Value) -> Pointer:
    """An `Rc` or an `Arc`: two counts, and then the value. A wide pointer to it leads to the counts."""
    pointer = value["ptr"]["pointer"]
    raw = scalar(pointer)
    counts = {"strong_count": lambda: scalar(inside(raw.dereference(), "strong"))}

    def target() -> Item:
        if bare(pointer.type).code == gdb.TYPE_CODE_PTR:
            return inside(raw.dereference(), "value", "data")
        if "vtable" in [field.name for field in data_fields(pointer.type)]:
            type_ = unresolved(trait_object(pointer).type)
            return at(type_, int(raw) + aligned(2 * WORD, type_))
        first = inside(raw.dereference(), "value", "data")
        return slice_(pointer.type.name or "", first.type, address_of(first), pointer["length"])

    return Pointer(target, raw, methods={**counts})


def cell(value: gdb.Value, accessor: str) -> Pointer:
    target = inside(value, "value", "v")
    target = target["value"] if "UnsafeCell<" in (bare(target.type).name or "") else target
    return Pointer(lambda: target, None, accessor, dict.fromkeys(CELL_METHODS, lambda: Borrow(target)))


def lock(value: gdb.Value, accessor: str) -> Pointer:
    """What is behind a lock is shown whoever holds it."""
    target = value["data"]["value"]
    names = ["lock", "try_lock", "read", "write", "get_mut", "into_inner"]
    return Pointer(lambda: target, None, accessor, dict.fromkeys(names, lambda: Variant("Ok", {"0": Borrow(target)})))


def thin(raw: gdb.Value) -> Pointer:
    return Pointer(raw.dereference, raw, methods={"as_ptr": lambda: raw})


def non_null(value: gdb.Value) -> View | None:
    return built_in(value["pointer"]) or thin(value["pointer"])


def guard(value: gdb.Value) -> Pointer:
    return Pointer(lambda: value["lock"].dereference()["data"]["value"])


READERS: dict[str, Callable[[gdb.Value], View | None]] = {
    "Vec": vec,
    "BinaryHeap": lambda value: vec(value["data"]),
    **dict.fromkeys(["String", "OsString", "PathBuf"], string),
    "VecDeque": vec_deque,
    "HashMap": hash_map,
    "HashSet": lambda value: keys_of(hash_map(value)),
    "BTreeMap": btree_map,
    "BTreeSet": lambda value: keys_of(btree_map(value["map"])),
    **dict.fromkeys(["Rc", "Arc"], counted),
    **dict.fromkeys(["Cell", "UnsafeCell"], lambda value: cell(value, ".get()")),
    "RefCell": lambda value: cell(value, ".borrow()"),
    "Atomic": lambda value: cell(value, ".load(SeqCst)"),
    "Mutex": lambda value: lock(value, ".lock().unwrap()"),
    "RwLock": lambda value: lock(value, ".read().unwrap()"),
    **dict.fromkeys(["MutexGuard", "RwLockWriteGuard"], guard),
    **dict.fromkeys(["Ref", "RefMut", "RwLockReadGuard"], lambda value: non_null(inside(value, "value", "data"))),
    **dict.fromkeys(["NonNull", "Pin"], non_null),
}
