"""The interface of every crowd operator."""

from collections.abc import Iterable
from typing import Protocol


class Operator[Event, Result, Snapshot](Protocol):
    """Turns events into one result.

    An operator is synchronous, does no I/O and reads no clock. It is the only writer of its state
    and of its view. Its caller makes one call at a time, on any thread. After an exception, its
    state is undefined. It can be pickled, which is how the crowd stage checkpoints it.
    """

    def apply(self, events: Iterable[Event]) -> None:
        """Update the state. Repeating an event has no further effect."""

    def compute(self) -> Result:
        """Return the result, or what has changed in it since the last call."""

    def snapshot(self) -> Snapshot:
        """Return the state that the retained stays and readings cannot reproduce."""

    def restore(self, snapshot: Snapshot) -> None:
        """Continue from `snapshot`. Call it before `apply`, then apply the retained data again."""
