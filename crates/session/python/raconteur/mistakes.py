"""What can be wrong with an expression. raconteur words the place, and picks the near names."""

from __future__ import annotations

from collections.abc import Iterable


class MistakeError(Exception):
    def __init__(self, message: str, name: str | None = None, known: Iterable[str] = ()) -> None:
        """`name` was not found among those that are `known`, which are listed only if the mistake is told."""
        super().__init__(message)
        self.name = name
        self.known = known
        # The bytes of the expression that are at fault. The innermost node that the error passes sets it.
        self.span: dict[str, int] | None = None


class AbsentError(MistakeError):
    """The expression is right, but what it names is not there now: a key, an element, or the value of a `None`."""
