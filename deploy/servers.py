"""Mosquitto, Redis and Kafka as child processes, each with its data and log in one directory.

A server's configuration is the shared file beside this module, followed by its address and paths,
followed by the `config` argument.
"""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path
from typing import Self

from edge_agent.errors import HubbubError

CONFIG_DIRECTORY = Path(__file__).parent
CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hubbub"
KAFKA_JAR_DIRECTORY = CACHE_DIRECTORY / "kafka-4.4.0"
LOOPBACK = "127.0.0.1"
START_TIMEOUT_S = 120


def find_program(name: str) -> str | None:
    """Return the path of the executable `name` on PATH or in a system directory, or None."""
    directories = [os.environ.get("PATH", ""), "/usr/sbin", "/usr/local/sbin", "/opt/homebrew/sbin"]
    return shutil.which(name, path=os.pathsep.join(directories))


def find_free_port() -> int:
    """Return a TCP port that is currently unused on loopback."""
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


class Process:
    """A restartable child process. It appends its output to `log`, and `env` adds variables."""

    def __init__(self, command: list[str], log: Path, env: dict[str, str] | None = None) -> None:
        self.command, self.log, self.env = command, log, env or {}
        self.child: subprocess.Popen[bytes] | None = None

    @property
    def is_running(self) -> bool:
        return self.child is not None and self.child.poll() is None

    def start(self) -> None:
        # A new session keeps Ctrl-C from the child, so that the parent can stop children in order.
        with self.log.open("ab") as log:
            self.child = subprocess.Popen(
                self.command,
                stdout=log,
                stderr=log,
                env=os.environ | self.env,
                start_new_session=True,
            )

    def stop(self, timeout_s: float = 30) -> int | None:
        """Send SIGTERM, and SIGKILL after `timeout_s`. Return the exit status, if it ever ran."""
        if self.child is None:
            return None
        self.child.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.child.wait(timeout_s)
        self.kill()
        return self.child.returncode

    def kill(self) -> None:
        if self.child is not None:
            self.child.kill()
            self.child.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class Server(Process):
    """A server whose `start` blocks until it is ready. Its port and data survive a restart."""

    program: str
    scheme: str
    config_file_name: str
    ready_message: bytes

    def __init__(
        self, directory: Path, port: int | None = None, config: str = "", host: str = LOOPBACK
    ) -> None:
        self.directory, self.host, self.port = directory.resolve(), host, port or find_free_port()
        self.directory.mkdir(parents=True, exist_ok=True)
        self.directory.chmod(0o700)
        self.config_file = self.directory / self.config_file_name
        shared_config = (CONFIG_DIRECTORY / self.config_file_name).read_text()
        self.config_file.write_text(
            "\n".join([shared_config, *self._build_local_config(), config, ""])
        )
        super().__init__(self._build_command(), self.directory / "server.log")

    @classmethod
    def is_installed(cls) -> bool:
        return find_program(cls.program) is not None

    @property
    def url(self) -> str:
        return f"{self.scheme}{self.host}:{self.port}"

    def start(self) -> None:
        log_offset = self.log.stat().st_size if self.log.exists() else 0
        super().start()
        deadline = time.monotonic() + START_TIMEOUT_S
        while self.ready_message not in (output := self.log.read_bytes()[log_offset:]):
            if not self.is_running or time.monotonic() > deadline:
                self.kill()
                log_tail = output[-2000:].decode(errors="replace")
                raise HubbubError(f"{type(self).__name__} did not start:\n{log_tail}")
            time.sleep(0.02)

    def _build_local_config(self) -> list[str]:
        raise NotImplementedError

    def _build_command(self) -> list[str]:
        raise NotImplementedError


class Mosquitto(Server):
    """A broker that rejects all clients unless `config` adds accounts or anonymous access."""

    program, scheme, config_file_name = "mosquitto", "mqtt://", "mosquitto.conf"
    ready_message = b" running"

    def _build_local_config(self) -> list[str]:
        return [
            f"user {getpass.getuser()}",
            f"persistence_location {self.directory}/",
            f"listener {self.port} {self.host}",
        ]

    def _build_command(self) -> list[str]:
        return [str(find_program(self.program)), "-c", str(self.config_file)]


class Redis(Server):
    program, scheme, config_file_name = "redis-server", "redis://", "redis.conf"
    ready_message = b"Ready to accept connections"

    def _build_local_config(self) -> list[str]:
        return [f"bind {self.host}", f"port {self.port}", f'dir "{self.directory}"']

    def _build_command(self) -> list[str]:
        return [str(find_program(self.program)), str(self.config_file)]


class Kafka(Server):
    program, scheme, config_file_name = "java", "", "kafka.properties"
    ready_message = b"Kafka Server started"

    @classmethod
    def is_installed(cls) -> bool:
        return super().is_installed() and KAFKA_JAR_DIRECTORY.exists()

    @staticmethod
    def download_jars() -> None:
        """Download the broker's JAR files with Maven, unless they are already cached."""
        if not KAFKA_JAR_DIRECTORY.exists():
            partial_directory = KAFKA_JAR_DIRECTORY.with_name("kafka.partial")
            goal = ["dependency:copy-dependencies", f"-DoutputDirectory={partial_directory}"]
            subprocess.run(
                ["mvn", "-q", "-B", "-f", CONFIG_DIRECTORY / "kafka-pom.xml", *goal], check=True
            )
            partial_directory.rename(KAFKA_JAR_DIRECTORY)

    def start(self) -> None:
        if not (self.directory / "data" / "meta.properties").exists():
            format_command = self._build_java_command(
                "kafka.tools.StorageTool", "format", "-t", "hubbub"
            )
            subprocess.run(
                [*format_command, "-c", self.config_file], check=True, capture_output=True
            )
        super().start()

    def _build_local_config(self) -> list[str]:
        controller = f"{LOOPBACK}:{find_free_port()}"
        return [
            f"log.dirs={self.directory}/data",
            f"listeners=CLIENTS://{self.host}:{self.port},CONTROLLER://{controller}",
            f"controller.quorum.voters=1@{controller}",
            "inter.broker.listener.name=CLIENTS",
            "listener.security.protocol.map=CLIENTS:PLAINTEXT,CONTROLLER:PLAINTEXT",
        ]

    def _build_command(self) -> list[str]:
        return self._build_java_command("kafka.Kafka", str(self.config_file))

    def _build_java_command(self, *arguments: str) -> list[str]:
        # These options reduce the memory use and the start-up time.
        jvm_options = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        return ["java", *jvm_options, "-cp", f"{KAFKA_JAR_DIRECTORY}/*", *arguments]
