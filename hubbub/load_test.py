"""`hubbub simulate --load-test`: enrolls the phones, runs the load and revokes their accounts."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence

import click

from edge_agent.delivery import open_operator_agent
from simulator import Simulation
from simulator.fleet import publish_samples
from simulator.load_test import PhoneConnections, connect_phones, reserve_file_descriptors
from stream_processor.services import enrollment
from stream_processor.services.broker_accounts import BrokerAccounts, has_accounts, open_accounts
from stream_processor.settings import Settings
from stream_processor.storage.base import Store
from stream_processor.storage.redis import open_store
from stream_processor.storage.repositories.namespace import NamespaceRepository

PERCENTILE_LABELS = {50: "median", 95: "p95", 99: "p99", 100: "maximum"}


def run_load_test(
    simulation: Simulation,
    settings: Settings,
    namespace: str | None,
    end_ms: int | None,
    speed: float | None,
    on_progress: Callable[[int], None],
) -> str:
    """Publish on a connection for each phone until `end_ms` or Ctrl-C, and return the report.

    `namespace` selects the topics. `run_fleet` describes the remaining arguments.
    """
    devices = simulation.people.names
    reserve_file_descriptors(len(devices))
    with open_operator_agent(settings.mqtt, namespace):
        pass  # fails if no bridge serves the namespace, before any account is created
    settings = settings.model_copy(update={"namespace": namespace or settings.namespace})
    with (
        _enroll_temporarily(settings, devices) as secrets,
        connect_phones(settings.mqtt, secrets, namespace) as connections,
    ):
        started_s = time.monotonic()
        with contextlib.suppress(KeyboardInterrupt):
            publish_samples(simulation, connections, end_ms, speed, on_progress)
        return _format_report(connections, secrets, time.monotonic() - started_s)


@contextlib.contextmanager
def _enroll_temporarily(
    settings: Settings, devices: Sequence[str]
) -> Iterator[Mapping[str, str | None]]:
    """Yield each device's new secret, or None for each if the broker has no accounts."""
    if not has_accounts(settings.mqtt):
        yield dict.fromkeys(devices)
        return

    async def call_service[Result](
        function: Callable[[Store, BrokerAccounts | None], Awaitable[Result]],
    ) -> Result:
        async with open_store(settings) as store:
            await NamespaceRepository(store).require_namespace(settings.namespace)
            async with open_accounts(settings.mqtt, settings.namespace) as broker:
                return await function(store, broker)

    async def add_accounts(store: Store, broker: BrokerAccounts | None) -> dict[str, str]:
        # An earlier test that was killed may have left its accounts.
        return await enrollment.add_devices(store, broker, devices, replace=True)

    secrets = asyncio.run(call_service(add_accounts))
    try:
        yield secrets
    finally:
        asyncio.run(
            call_service(lambda store, broker: enrollment.revoke_devices(store, broker, devices))
        )


def _format_report(
    connections: PhoneConnections, secrets: Mapping[str, str | None], elapsed_s: float
) -> str:
    accounts = "each with its own account" if all(secrets.values()) else "anonymous"
    latencies = ", ".join(
        f"{PERCENTILE_LABELS[percentile]} {latency_ms:,.1f} ms"
        for percentile, latency_ms in connections.compute_latency_percentiles_ms().items()
    )
    return (
        f"Connections: {len(secrets):,}, {accounts}; "
        f"{connections.reconnect_count:,} reconnections\n"
        f"Samples:     {connections.stored_count:,} stored in {elapsed_s:,.1f} s, "
        f"{connections.rejection_counts.total():,} rejected\n"
        f"Batches:     {len(connections.latencies_s):,} acknowledged, "
        f"{connections.resend_count:,} resent\n"
        f"Ack latency: {latencies or 'no batch was acknowledged'}"
    )


def check_load_test(simulation: Simulation, settings: Settings) -> None:
    """Raise `click.UsageError` if the options do not allow a load test."""
    if simulation.plan.buildings or simulation.plan.meters:
        raise click.UsageError("--load-test sends only phones; remove the buildings and meters")
    if has_accounts(settings.mqtt) and "redis" not in settings.model_fields_set:
        raise click.UsageError("--load-test requires --redis to enroll phones on this broker")
