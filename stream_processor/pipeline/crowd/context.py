"""What a job is given, and the interface that it implements."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any, ClassVar

from stream_processor.model.views import View
from stream_processor.settings import Settings
from stream_processor.storage.base import Store, WriteBatch
from stream_processor.storage.history.changes import ChangeBatch
from stream_processor.storage.history.checkpoints import CheckpointStore
from stream_processor.storage.history.directory import HistoryDirectory
from stream_processor.storage.history.view import HistoryView
from stream_processor.storage.repositories.bundle import Repositories
from stream_processor.storage.repositories.durable_hashes import StoreVersion
from stream_processor.storage.repositories.namespace import Namespace
from stream_processor.storage.repositories.noise import NoiseState
from stream_processor.views.publisher import Publisher, ViewChange

# Apart from asyncio's few threads, for which long steps would make the device stage wait.
_EXECUTOR = ThreadPoolExecutor(32, "job")


@dataclass(frozen=True)
class JobContext:
    """Valid while the job's lease is held. `publisher` fences every commit."""

    settings: Settings
    namespace: Namespace
    store: Store
    repositories: Repositories
    directory: HistoryDirectory
    checkpoints: CheckpointStore
    publisher: Publisher
    resources: AsyncExitStack = field(default_factory=AsyncExitStack)  # closed when the job ends


@dataclass(frozen=True)
class JobInputs:
    """The history and the shared state, at `version` or later."""

    version: StoreVersion
    view: HistoryView
    noise: NoiseState
    today: int  # the receive day that every partition has reached, or 0


@dataclass
class Step:
    """One step's inputs, and the outputs that the runner then commits together."""

    context: JobContext
    inputs: JobInputs
    now_ms: int
    writes: WriteBatch = field(default_factory=WriteBatch)
    changes: ChangeBatch = field(default_factory=ChangeBatch)
    view_changes: list[ViewChange] = field(default_factory=list)


def run_on_thread[**Parameters](
    function: Callable[Parameters, None],
) -> Callable[Parameters, Coroutine[Any, Any, None]]:
    """Turn a blocking step into a coroutine function."""

    @functools.wraps(function)
    async def run_function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> None:
        call = functools.partial(function, *args, **kwargs)
        await asyncio.get_running_loop().run_in_executor(_EXECUTOR, call)

    return run_function


class Job:
    """Follows the history. The runner makes one call at a time, and commits after each step.

    A job is pickled as its checkpoint, so it keeps no reference to a `Step` or its parts.

    Attributes:
        views: The public views of which it is the only writer.
        duty_cycle: Its share of the time for new changes, while those keep arriving.
        periodic_interval_s: The time between two periodic steps, likewise.
        sequence: The last change batch that `apply_changes` has seen. The runner sets it.
    """

    views: ClassVar[tuple[View, ...]] = ()
    duty_cycle: ClassVar[float] = 0.15
    periodic_interval_s: float = 60

    def __init__(self, settings: Settings) -> None:
        self.settings, self.sequence = settings, 0

    async def start(self, step: Step) -> None:
        """Prepare a new or restored job, whose views may be older or newer than its state."""

    async def apply_changes(self, step: Step) -> None:
        """Read what has changed after `sequence`, and do the part of its work that is urgent."""
        raise NotImplementedError

    def is_due(self, now_ms: int) -> bool:
        """Return whether the time alone calls for `apply_changes`."""
        return False

    def has_background_work(self) -> bool:
        return False

    async def run_background_step(self, step: Step) -> None:
        """Do a short part of the work that can wait."""

    def has_periodic_work(self) -> bool:
        return False

    async def run_periodic_step(self, step: Step) -> None:
        """Do the work whose cost does not depend on how much has changed."""

    def can_checkpoint(self) -> bool:
        """Return False while the state may hold an erased device's data, or if it is trivial."""
        return True
