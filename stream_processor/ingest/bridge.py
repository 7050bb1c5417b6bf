"""The life cycle of the bridge from MQTT to the event log: configuration, reconnection, shutdown.

`subscriptions` selects the topics that the bridge reads, and `relay` stores their messages.
"""

import asyncio
import contextlib
import logging
from collections import deque

from stream_processor.ingest.relay import MessageRelay
from stream_processor.ingest.subscriptions import BridgeSubscriptions
from stream_processor.messaging.log import EventLog
from stream_processor.messaging.mqtt_session import MqttSession, open_mqtt_session
from stream_processor.messaging.topic_claim import build_bridge_client_id
from stream_processor.runtime.concurrency import run_concurrently, wait_for_stop
from stream_processor.runtime.errors import ServiceUnavailableError
from stream_processor.runtime.retry import MAX_RETRY_DELAY_S, retry_while_unavailable
from stream_processor.settings import Settings, SettingsResolver

DRAIN_TIMEOUT_S = 5
RECEIVE_TIMEOUT_S = 60
CONFIG_POLL_INTERVAL_S = 0.5

logger = logging.getLogger(__name__)


async def run_bridge(
    log: EventLog, settings: Settings, stop: asyncio.Event, ready: asyncio.Event | None = None
) -> None:
    """Relay the namespace's MQTT messages to `log`, retrying through outages.

    Args:
        log: The destination, which also provides the namespace's time zone.
        settings: Gives the broker, the namespace and the rate limit.
        stop: Ends the bridge. A batch in progress gets up to `DRAIN_TIMEOUT_S` to finish.
        ready: Set once the bridge has subscribed.

    Raises:
        HubbubError: A server rejects the account, or `settings` contradict the namespace's.
    """
    bridge = _Bridge(log, settings, stop, ready or asyncio.Event())

    async def expire_after_stop(deadline: asyncio.Timeout) -> None:
        await stop.wait()
        delay_s = DRAIN_TIMEOUT_S if bridge.relay.is_storing else 0
        deadline.reschedule(asyncio.get_running_loop().time() + delay_s)

    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(None) as deadline:
            await run_concurrently(bridge.run(), expire_after_stop(deadline))


class _Bridge:
    def __init__(
        self, log: EventLog, settings: Settings, stop: asyncio.Event, ready: asyncio.Event
    ) -> None:
        self._log, self._stop, self._ready = log, stop, ready
        self._resolver = SettingsResolver(settings)
        self._subscriptions = BridgeSubscriptions(settings.mqtt, settings.namespace)
        self.relay = MessageRelay(log, self._resolver, self._subscriptions)

    async def run(self) -> None:
        await self._load_config()
        await run_concurrently(self._wait_for_config(), self._maintain_connection())

    async def _load_config(self) -> None:
        self._resolver.apply_config(await retry_while_unavailable(self._log.read_config))

    async def _wait_for_config(self) -> None:
        """Poll until the namespace has its time zone, which is all that the bridge needs."""
        while not self._resolver.has_stored_timezone and not self._stop.is_set():
            await wait_for_stop(self._stop, CONFIG_POLL_INTERVAL_S)
            await self._load_config()

    async def _maintain_connection(self) -> None:
        settings = self._resolver.settings
        client_id = build_bridge_client_id(settings.namespace)
        while not self._stop.is_set():
            await retry_while_unavailable(self._subscriptions.update_claim)
            connection = await retry_while_unavailable(
                lambda: open_mqtt_session(settings.mqtt, client_id, mqtt5=settings.intake.mqtt5)
            )
            try:
                await self._relay_messages(connection)
            except ServiceUnavailableError as error:
                logger.warning("%s; it is down, or this namespace has a second bridge", error)
                await asyncio.sleep(MAX_RETRY_DELAY_S / 4)
            finally:
                connection.close()

    async def _relay_messages(self, connection: MqttSession) -> None:
        await self._subscriptions.subscribe(connection)
        if not self._ready.is_set():
            logger.info("%s is connected to the bridge", connection.name)
            self._ready.set()
        while not self._stop.is_set():
            pending = deque(await connection.receive_messages(RECEIVE_TIMEOUT_S))
            while pending:
                has_claim_changed = await self.relay.relay_batch(connection, pending)
                if has_claim_changed:
                    await retry_while_unavailable(self._subscriptions.update_claim)
                    await self._subscriptions.subscribe(connection)
