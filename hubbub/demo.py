"""The demo: an embedded MQTT broker, every role and a source of samples in one process."""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import override

import click
from amqtt.broker import Broker
from amqtt.session import Session
from pydantic import SecretStr

from edge_agent.errors import HubbubError
from hubbub.demo_sources import DemoSource
from simulator import Simulation
from simulator.files import write_street_map
from stream_processor.app.connections import open_log
from stream_processor.app.runner import run_roles
from stream_processor.messaging.log import EventLog
from stream_processor.messaging.memory_log import MemoryLog
from stream_processor.runtime.cancellation import run_until_stopped
from stream_processor.runtime.concurrency import run_concurrently
from stream_processor.settings import Settings
from stream_processor.settings.timezone import apply_default_timezone
from stream_processor.storage.base import Store
from stream_processor.storage.memory import MemoryStore
from stream_processor.storage.redis import open_store
from stream_processor.storage.repositories.namespace import Namespace, NamespaceRepository
from stream_processor.web.server import build_operator_url

LOOPBACK = "127.0.0.1"
DEFAULT_MQTT_PORT = 1883
STREET_FILE_NAME = "generated-streets.geojsonl"
BROKER_SHUTDOWN_TIMEOUT_S = 2


@dataclass(frozen=True)
class Demo:
    """The options of `hubbub demo`. Unless `uses_redis`, the log and the store are in memory."""

    settings: Settings
    source: DemoSource
    port: int
    mqtt_port: int | None
    duration_s: float | None
    uses_redis: bool

    async def run(self, stop: asyncio.Event) -> None:
        """Run until `stop` is set, or until `duration_s` has elapsed."""
        token = self.settings.operator_token or SecretStr(secrets.token_urlsafe(16))
        async with AsyncExitStack() as stack:
            mqtt = await stack.enter_async_context(start_embedded_broker(self.mqtt_port))
            # amqtt does not support MQTT 5.
            intake = self.settings.intake.model_copy(update={"mqtt5": False})
            settings = self.settings.model_copy(
                update={"mqtt": mqtt, "kafka": None, "operator_token": token, "intake": intake}
            )
            log: EventLog = MemoryLog()
            store: Store = MemoryStore()
            if self.uses_redis:
                log = await stack.enter_async_context(open_log(settings))
                store = await stack.enter_async_context(open_store(settings))
            # This fails on a wrong Redis address, whereas the roles would retry forever.
            namespace = await NamespaceRepository(store).find_namespace()
            if simulation := self.source.simulation:
                settings = _describe_city(settings, simulation, store.history_path, namespace)
            subscribed, clock = asyncio.Event(), self.source.clock
            await run_concurrently(
                run_roles(log, store, settings, LOOPBACK, self.port, stop, subscribed, clock),
                run_until_stopped(stop, self._send_samples(settings, log, store, subscribed, stop)),
            )

    async def _send_samples(
        self,
        settings: Settings,
        log: EventLog,
        store: Store,
        subscribed: asyncio.Event,
        stop: asyncio.Event,
    ) -> None:
        await subscribed.wait()
        # A configured token may also be valid for other deployments, so it is not printed.
        generated_token = None if self.settings.operator_token else settings.operator_token
        token = generated_token.get_secret_value() if generated_token else "YOUR_TOKEN"
        click.echo(
            f"Map:           http://{LOOPBACK}:{self.port}/\n"
            f"Private views: {build_operator_url(LOOPBACK, self.port, token)}"
        )
        if self.duration_s is not None:
            asyncio.get_running_loop().call_later(self.duration_s, stop.set)
        await self.source.send_samples(settings.mqtt, log, store)


def _describe_city(
    settings: Settings, simulation: Simulation, directory: Path, namespace: Namespace | None
) -> Settings:
    """Return `settings` with the generated streets, written in `directory`, the zone and meters.

    An existing `namespace` keeps its stored configuration.
    """
    street_path = directory / STREET_FILE_NAME
    if not settings.osm_path and (namespace is None or namespace.config.osm_path == street_path):
        directory.mkdir(0o700, parents=True, exist_ok=True)
        write_street_map(simulation, street_path)
        settings = settings.model_copy(update={"osm_path": street_path})
    if namespace is not None:
        return settings
    names = {meter.name for meter in simulation.plan.meters} - set(settings.stations.private)
    if names:
        public_names = tuple(sorted(names.union(settings.stations.public)))
        stations = settings.stations.model_copy(update={"public": public_names})
        settings = settings.model_copy(update={"stations": stations})
    return apply_default_timezone(settings, simulation.plan.timezone)


class _DemoBroker(Broker):  # type: ignore[misc]
    """A broker that sends a client only the retained messages of its own subscriptions.

    amqtt sends a new client the retained messages of every client's subscriptions.
    """

    @override
    async def _publish_retained_messages_for_subscription(
        self, subscription: tuple[str, int], session: Session
    ) -> None:
        subscribers = self.subscriptions.get(subscription[0], [])
        if any(subscriber.client_id == session.client_id for subscriber, _ in subscribers):
            await super()._publish_retained_messages_for_subscription(subscription, session)


def _select_mqtt_port(requested_port: int | None) -> int:
    """Return `requested_port`. If it is None, return the default MQTT port or any free port."""
    for port in [requested_port] if requested_port else [DEFAULT_MQTT_PORT, 0]:
        with suppress(OSError), socket.create_server((LOOPBACK, port)) as probe:
            return int(probe.getsockname()[1])
    raise HubbubError(f"port {requested_port} is in use; choose another with --mqtt-port")


@asynccontextmanager
async def start_embedded_broker(requested_port: int | None) -> AsyncIterator[str]:
    """Start a broker on loopback that accepts anonymous clients, and yield its URL."""
    address = f"{LOOPBACK}:{_select_mqtt_port(requested_port)}"
    plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    broker = _DemoBroker(
        {"listeners": {"default": {"type": "tcp", "bind": address}}, "plugins": plugins}
    )
    await broker.start()
    try:
        yield f"mqtt://{address}"
    finally:
        # amqtt waits forever for a client that has opened a socket but has not sent CONNECT.
        with suppress(TimeoutError):
            await asyncio.wait_for(broker.shutdown(), BROKER_SHUTDOWN_TIMEOUT_S)
