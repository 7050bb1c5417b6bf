"""The device stage's loop.

Every change is one commit, which checks the offsets that it started from. After a conflict, an
error or a rebalance, the stage discards its session and loads a new one. That one rule covers
crashes, lost replies, and processors that resume after another has taken over.
"""

import asyncio
import logging

from stream_processor.messaging.log import EventLog, LogConsumer
from stream_processor.pipeline.device.session import DeviceSession
from stream_processor.pipeline.namespace import open_namespace
from stream_processor.runtime.clock import SYSTEM_CLOCK, Clock
from stream_processor.runtime.retry import retry_while_unavailable
from stream_processor.settings import Settings, SettingsResolver
from stream_processor.storage.base import CommitConflictError, Store
from stream_processor.storage.history_reader import HistoryReader

MIN_STEP_INTERVAL_S = 0.04  # a batch has a fixed cost, so a few records accumulate in between

logger = logging.getLogger(__name__)


class DeviceStage:
    def __init__(
        self, log: EventLog, store: Store, settings: Settings, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        self._log, self._store, self._clock = log, store, clock
        self._resolver = SettingsResolver(settings)
        self._session: DeviceSession | None = None

    async def run(self, stop: asyncio.Event) -> None:
        """Process a share of the log's partitions until `stop` is set."""
        consumer = await retry_while_unavailable(lambda: self._log.open_consumer(shared=True))
        try:
            while not stop.is_set():
                next_step_s = self._clock.get_monotonic_s() + MIN_STEP_INTERVAL_S
                await retry_while_unavailable(lambda: self.run_step(consumer))
                await asyncio.sleep(next_step_s - self._clock.get_monotonic_s())
        finally:
            if self._session:
                self._session.reprocessor.cancel_task()
            await consumer.close()

    async def run_step(self, consumer: LogConsumer) -> None:
        """Process one poll of `consumer`. After an exception, the next step starts afresh."""
        session, self._session = self._session, None
        session = session or await self._open_session(consumer)
        try:
            if await session.run_step():
                self._session = session
        except CommitConflictError:
            logger.info("The stored offsets have changed; loading the device states again")
        finally:
            if self._session is None:
                session.reprocessor.cancel_task()

    async def _open_session(self, consumer: LogConsumer) -> DeviceSession:
        namespace, directory = await open_namespace(self._store, self._log, self._resolver)
        if await self._log.read_config() != namespace.config:
            await self._log.write_config(namespace.config)
        history = HistoryReader(self._store, directory)
        return await DeviceSession.load_state(
            self._log,
            consumer,
            self._store,
            namespace,
            history,
            self._resolver.settings,
            self._clock,
        )
