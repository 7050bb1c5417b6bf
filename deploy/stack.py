"""Run Mosquitto, Kafka and Redis on this machine, with Hubbub and a simulated fleet."""

import signal
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import click

from deploy.servers import Process
from deploy.stack_config import Ports, StackConfig
from edge_agent.errors import HubbubError
from stream_processor.settings import load_settings

HUBBUB_COMMAND = [sys.executable, "-m", "hubbub"]
CONTAINER_PORTS = Ports(phones=1883, phones_tls=8883, mqtt=1884, redis=6379, kafka=9092)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option(
    "--folder",
    "directory",
    type=Path,
    default=".stack",
    help="The directory for data, logs and secrets.",
)
@click.option("--port", default=8000, help="The dashboard's port.")
@click.option("--first-port", default=11883, help="The first of the servers' five ports.")
@click.option("--phones", default=200, help="The number of simulated phones; 0 for none.")
@click.option(
    "--tls-host",
    default="0.0.0.0",
    help="The address of the phones' TLS listener, if there is a certificate.",
)
@click.option("--containers", is_flag=True, help="Only write the files that compose.yaml needs.")
def main(
    directory: Path, port: int, first_port: int, phones: int, tls_host: str, containers: bool
) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    ports = CONTAINER_PORTS if containers else Ports(*range(first_port, first_port + 5))
    try:
        config = StackConfig(
            directory,
            ports,
            load_settings().namespace,
            tls_host=tls_host,
            uses_containers=containers,
        )
        if not containers:
            with suppress(KeyboardInterrupt):
                _run_stack(config, port, phones)
    except HubbubError as error:
        raise click.ClickException(str(error)) from None


def _run_stack(config: StackConfig, port: int, phone_count: int) -> None:
    """Start every process, and stop them all when one exits or on KeyboardInterrupt."""
    roles = {"serve": ["--port", str(port)]}
    if phone_count:
        roles["simulate"] = ["--live", "--phones", str(phone_count)]
    # Redis starts first, because the broker's accounts are restored from it.
    processes: list[Process] = [config.redis, config.mosquitto, config.kafka]
    for name, options in roles.items():
        log = config.directory / "operator" / f"{name}.log"
        processes.append(Process([*HUBBUB_COMMAND, name, *options], log, config.environment))
    with ExitStack() as exit_stack:
        for process in processes:
            exit_stack.callback(process.stop)  # before start(), which Ctrl-C may interrupt
            process.start()
        click.echo(
            f"Dashboard  http://127.0.0.1:{port}\n"
            f"Phones     mqtt://127.0.0.1:{config.ports.phones}\n"
            f"Logs       {config.directory}/*/*.log\n"
            f"To act as the operator:  . {config.environment_file}\n"
            "Ctrl-C stops everything."
        )
        while not (exited := [process for process in processes if not process.is_running]):
            time.sleep(0.5)
        log_tail = "\n".join(exited[0].log.read_text(errors="replace").splitlines()[-5:])
        raise HubbubError(f"a process has exited; {exited[0].log} ends with:\n{log_tail}")


if __name__ == "__main__":
    main()
