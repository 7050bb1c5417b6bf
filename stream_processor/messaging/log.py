"""The interface of the event log, which the Kafka, Redis and memory backends implement."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from stream_processor.model.log_records import LogEntry
from stream_processor.settings import NamespaceConfig

LogBackend = Literal["kafka", "redis", "memory"]
MAX_POLL_RECORDS = 50_000


class LogBatch(NamedTuple):
    """Consecutive records of one partition."""

    partition: int
    records: list[bytes]
    first_offset: int
    next_offset: int
    # True if the backend cannot have lost records between the previous batch and this one.
    is_continuous: bool = False


class Bounds(NamedTuple):
    """The offsets that a partition retains: `start` is inclusive and `end` is exclusive."""

    start: int
    end: int


class LogConsumer(Protocol):
    """Reads the partitions that it owns, each from the offset of the last `seek`."""

    def get_owned_partitions(self) -> frozenset[int]:
        """Return the currently assigned partitions. Ownership does not fence a previous owner."""

    def seek(self, offsets: dict[int, int]) -> None:
        """Read each partition from its entry in `offsets`, or from its oldest record if later."""

    async def poll(self, timeout_s: float) -> list[LogBatch] | None:
        """Wait up to `timeout_s` for new records.

        Returns:
            At most one batch per partition, or None if the assignment has changed. After None,
            `seek` every owned partition before polling again.
        """

    async def release_offsets(self, offsets: dict[int, int]) -> None:
        """Mark the records before `offsets` as processed, which allows the log to delete them."""

    async def close(self) -> None: ...


class EventLog(Protocol):
    """A partitioned log that keeps each device's records in order.

    Methods raise `ServiceUnavailableError` during an outage, and the caller decides whether to
    retry. They raise `HubbubError` for a permanent failure.
    """

    backend: LogBackend
    partitions: int

    async def append(self, entries: Sequence[LogEntry]) -> None:
        """Return when all `entries` are stored. After an error, any subset may be stored."""

    async def append_dead_letters(self, entries: Sequence[LogEntry]) -> None:
        """Store rejected input separately from the log, so that consumers never receive it."""

    async def get_bounds(self) -> list[Bounds]:
        """Return the retained offsets of each partition."""

    async def read_records(self, offsets: Mapping[int, int]) -> dict[int, bytes]:
        """Return the last record stored at each partition's offset, omitting those not retained."""

    async def read_config(self) -> NamespaceConfig | None:
        """Return the namespace's configuration, or None if there is none or access is denied.

        It serves a role that cannot read the configuration from the store.
        """

    async def write_config(self, config: NamespaceConfig) -> None:
        """Replace the copy that `read_config` returns, after `config` is saved in the store."""

    async def open_consumer(self, *, shared: bool) -> LogConsumer:
        """Return a consumer. `shared` consumers divide the partitions; any other owns them all."""

    async def close(self) -> None: ...
