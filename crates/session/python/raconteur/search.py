"""Finds an element by its key or its position.

A container's hash and order are functions of the program's, so every key is tried. Making a value of each would take
a millisecond, so numbers and strings are first told apart by their bytes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice

import gdb

from .compare import equal, is_c_string, is_text, number
from .cxx_containers import is_libcxx, libcxx_letters
from .library import autoderef, text_of, unwrapped, view_of
from .mistakes import AbsentError
from .objects import WHOLE_NUMBERS, WORD, address_of, at, code_of, inside, is_incomplete, read, scalar, word
from .show import quoted, show
from .views import Collection, Entry, Item, key_of

# Keys beyond these are not offered in place of one that is missing.
MOST_KEYS_OFFERED = 100


def letters_like(sample: gdb.Value) -> Callable[[int], tuple[int, int]]:
    """From the address of a string of the sample's type to the address and the number of its letters."""
    if is_libcxx(sample) and "basic_string<" in str(sample.type.strip_typedefs()):
        return libcxx_letters
    start, length = 0, WORD
    if not is_incomplete(sample.type):
        start, length = (
            address_of(scalar(inside(sample, *names.split()))) - address_of(sample)
            for names in (
                "_M_p _M_str __data __data_ data_ptr ptr",
                "_M_string_length _M_len __size __size_ length len",
            )
        )
    return lambda address: (word(address + start), word(address + length))


def quick_test(sample: gdb.Value, wanted: Item) -> Callable[[int], bool]:
    """Whether the key at an address, which is of the sample's type, may equal `wanted`."""
    value, size = unwrapped(wanted), sample.type.sizeof
    if code_of(sample) in WHOLE_NUMBERS and isinstance(value, gdb.Value) and code_of(value) in WHOLE_NUMBERS:
        raw = (int(value) % (1 << 8 * size)).to_bytes(size, "little")
        return lambda address: read(address, size) == raw
    view = view_of(sample)
    is_narrow = isinstance(view, Collection) and view.data is not None and view.data.type.target().sizeof == 1
    levels = autoderef(wanted) if is_narrow and is_text(sample) else []
    text = next((text_of(level) for level in levels if is_text(level) or is_c_string(level)), None)
    if text is None:
        return lambda _: True
    letters = letters_like(sample)
    return lambda address: (found := letters(address))[1] == len(text) and read(*found) == text


def search(view: Collection, wanted: Item) -> Iterator[Item]:
    """The elements or the entries whose key equals `wanted`."""
    elements, passed = view.elements_from(0), 0
    first = None if view.keys is None or view.length <= 0 else next(iter(view.keys.addresses()), None)
    if view.keys is not None and first is not None:
        may_equal = quick_test(at(view.keys.type, first), wanted)
        for index, address in enumerate(islice(view.keys.addresses(), view.length)):
            if may_equal(address):
                # A new walk makes no values of the elements that it passes.
                elements = elements if index == passed else view.elements_from(index)
                element, passed = next(elements), index + 1
                if equal(key_of(element), wanted):
                    yield element
    else:
        yield from (element for element in elements if equal(key_of(element), wanted))


def look_up(view: Collection, key: Item) -> Item:
    for entry in search(view, key):
        return entry.second if isinstance(entry, Entry) else entry
    message = f"there is no key {show(key)}"
    if not isinstance(key, bytes):
        raise AbsentError(message)
    entries = islice(view.elements_from(0), MOST_KEYS_OFFERED)
    raise AbsentError(message, quoted(key), (quoted(text_of(key_of(entry)) or b"") for entry in entries))


def element_at(view: Collection, position: Item) -> Item:
    index = int(number(position))
    if view.data is not None and isinstance(view.size, gdb.Value) and view.size.is_optimized_out:
        return view.data[index]
    found = next(view.elements_from(index), None) if 0 <= index < view.length else None
    if found is None:
        raise AbsentError(f"there is no element {index}: the length is {view.length}")
    return found
