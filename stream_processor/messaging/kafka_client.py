"""Connection options, life cycle and error translation for aiokafka's clients."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator, Callable, Coroutine
from contextvars import ContextVar
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from aiokafka import AIOKafkaClient, errors
from aiokafka.conn import create_conn

from edge_agent.errors import HubbubError
from stream_processor.runtime.errors import ServiceUnavailableError
from stream_processor.settings import Settings

TIMEOUT_S = 15
CLOSE_TIMEOUT_S = 3
CANCEL_ATTEMPT_COUNT = 3  # some of aiokafka's tasks suppress a cancellation
CANCEL_TIMEOUT_S = 0.1
AUTHORIZATION_ERRORS = (
    errors.AuthenticationFailedError,
    errors.SaslAuthenticationFailed,
    errors.UnsupportedSaslMechanismError,
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.ClusterAuthorizationFailedError,
)
# These resolve without intervention, although aiokafka does not mark them `retriable`.
TRANSIENT_ERRORS = (
    errors.KafkaTimeoutError,
    errors.KafkaUnavailableError,
    errors.BrokerNotAvailableError,
    errors.ReplicaNotAvailableError,
    errors.StaleControllerEpochError,
    errors.StaleLeaderEpochCodeError,
    errors.RebalanceInProgressError,
    errors.IllegalGenerationError,
    errors.UnknownMemberIdError,
    # aiokafka maps every newer code to this one, including those of a leader election.
    errors.UnknownError,
)
TOPIC_DELETION_DISABLED = 73  # a permanent error code for which aiokafka has no class

# A client's background tasks inherit this variable, which identifies them when it is stopped.
_task_owner: ContextVar[object] = ContextVar("kafka_task_owner")


def build_connection_options(settings: Settings) -> dict[str, Any]:
    """Return aiokafka's options for `settings.kafka`.

    Its form is `host:port,...` or `kafka[s]://user:password@host:port,...`.
    """
    address = settings.kafka or ""
    url = urlsplit(address if "://" in address else f"kafka://{address}")
    if url.scheme not in ("kafka", "kafkas"):
        raise HubbubError("Kafka's address should look like host:9092 or kafkas://host:9093")
    query = {name: values[-1] for name, values in parse_qs(url.query).items()}
    options: dict[str, Any] = {
        "bootstrap_servers": url.netloc.rpartition("@")[2].split(","),
        "security_protocol": "SSL" if url.scheme == "kafkas" else "PLAINTEXT",
        "request_timeout_ms": TIMEOUT_S * 1000,
    }
    if url.scheme == "kafkas":
        options["ssl_context"] = ssl.create_default_context(cafile=query.get("ca"))
    if url.username:
        options["security_protocol"] = f"SASL_{options['security_protocol']}"
        options["sasl_mechanism"] = query.get("mechanism", "PLAIN")
        options["sasl_plain_username"] = unquote(url.username)
        options["sasl_plain_password"] = unquote(url.password or "")
    return options


def classify_error(error: Exception) -> HubbubError:
    """Return `ServiceUnavailableError` if a retry can succeed, and otherwise `HubbubError`."""
    if isinstance(error, AUTHORIZATION_ERRORS):
        return HubbubError(f"Kafka refused the account: {error}")
    if isinstance(error, ssl.SSLCertVerificationError):
        return HubbubError(f"Kafka's certificate failed verification: {error.verify_message}")
    if isinstance(error, errors.InvalidSessionTimeoutError):
        return HubbubError(
            "Kafka refused failover_s as a session timeout: it must be between the broker's "
            "group.min.session.timeout.ms and group.max.session.timeout.ms"
        )
    if (
        isinstance(error, (OSError, *TRANSIENT_ERRORS))
        or getattr(error, "retriable", False)
        or type(error) is errors.KafkaError  # aiokafka's wrapper for a failed background request
    ):
        return ServiceUnavailableError(f"Kafka is unavailable ({str(error) or 'no response'})")
    return HubbubError(f"Kafka refused the request: {error}")


def check_error_code(error_code: int, operation: str, message: str | None = None) -> None:
    """Raise the classified error for a response's nonzero `error_code`, naming `operation`."""
    if error_code == TOPIC_DELETION_DISABLED:
        raise HubbubError(f"Kafka refused to {operation}: its delete.topic.enable is false")
    if error_code:
        detail = f"cannot {operation}: {message}" if message else f"cannot {operation}"
        raise classify_error(errors.for_code(error_code)(detail))


@contextlib.asynccontextmanager
async def translate_errors() -> AsyncIterator[None]:
    """Limit the block to `TIMEOUT_S`, and raise its Kafka and socket errors classified."""
    try:
        async with asyncio.timeout(TIMEOUT_S):
            yield
    except (errors.KafkaError, OSError) as error:
        raise classify_error(error) from error
    except asyncio.CancelledError as error:
        # aiokafka re-raises the cancellation of its own tasks, which would end the caller silently.
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise ServiceUnavailableError("A background task of the Kafka client has ended") from error


@contextlib.asynccontextmanager
async def connect_cluster(settings: Settings) -> AsyncIterator[Any]:
    """Yield a bootstrapped client for `send_request`, inside `translate_errors`."""
    options = build_connection_options(settings)
    client = AIOKafkaClient(**options)
    try:
        async with translate_errors():
            try:
                with _task_owner.set(client):
                    await client.bootstrap()
            except errors.KafkaConnectionError:
                await _raise_handshake_error(client.hosts, options)
                raise
            yield client
    finally:
        await _shut_down_client(client, client.close)


async def _raise_handshake_error(hosts: list[Any], options: dict[str, Any]) -> None:
    """Raise a rejected password or certificate, which `bootstrap` reports as an outage."""
    options = {name: value for name, value in options.items() if name != "bootstrap_servers"}
    for host, port, _ in hosts:
        try:
            (await create_conn(host, port, **options)).close()
        except (errors.KafkaError, OSError) as error:
            if not isinstance(classify_error(error), ServiceUnavailableError):
                raise


async def send_request(client: Any, request: Any) -> Any:
    """Send `request` to the controller or, if that is unreachable, to the other brokers in turn.

    Metadata lists a dead broker until its session expires. Any broker forwards to the controller.
    """
    cluster = client.cluster
    for broker in sorted(cluster.brokers(), key=lambda broker: broker != cluster.controller):
        if await client.ready(broker.nodeId):
            return await client.send(broker.nodeId, request)
    raise errors.NoBrokersAvailable


async def stop_client(client: Any) -> None:
    """Stop a producer or consumer in bounded time, ignoring its errors."""
    await _shut_down_client(client, client.stop)


async def _shut_down_client(client: Any, stop: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Give `stop` up to `CLOSE_TIMEOUT_S`, and then cancel the tasks that `client` still has.

    `stop` runs in its own task, because it can hang, suppress the caller's cancellation, or raise
    `CancelledError` itself, as a consumer does that is waiting to retry a fetch.
    """
    with _task_owner.set(client):
        stopping = asyncio.gather(stop(), return_exceptions=True)
    try:
        await asyncio.wait([stopping], timeout=CLOSE_TIMEOUT_S)
    finally:
        for _ in range(CANCEL_ATTEMPT_COUNT):
            tasks = [
                task
                for task in asyncio.all_tasks()
                if task.get_context().get(_task_owner) is client
            ]
            if not tasks:
                break
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=CANCEL_TIMEOUT_S)


@contextlib.asynccontextmanager
async def start_client(client: Any) -> AsyncIterator[None]:
    """Start a client and run the block; stop the client again if either fails."""
    try:
        async with translate_errors():
            with _task_owner.set(client):
                await client.start()
            yield
    except BaseException:
        await stop_client(client)
        raise
