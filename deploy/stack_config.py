"""The three servers of `make stack` and Compose, with generated secrets and no anonymous access.

The secrets are generated once and stored in `operator/`, which only its owner can open. Mosquitto
and Redis receive only hashes. The servers' configuration files are rewritten at each start.
"""

import json
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from deploy.accounts import OPERATOR, RestoringMosquitto, write_accounts_file
from deploy.files import write_atomically
from deploy.redis_config import create_redis_server
from deploy.servers import LOOPBACK, Kafka, Mosquitto, find_program
from edge_agent.errors import HubbubError
from stream_processor.settings import Settings
from stream_processor.storage.repositories.credentials import generate_secret

PLUGIN_FILE_NAME = "mosquitto_dynamic_security.so"


class Ports(NamedTuple):
    """The servers' TCP ports. The first three are listeners of the same Mosquitto."""

    phones: int
    phones_tls: int
    mqtt: int  # for Hubbub's own roles and the operator
    redis: int
    kafka: int


class StackConfig:
    """Writes the servers' configuration files, and holds the unstarted servers.

    Args:
        directory: The parent directory of each server's data, the secrets and `tls/`.
        ports: The ports to listen on.
        namespace: The namespace whose public keys and device accounts the servers expose.
        tls_host: The address of the phones' TLS listener, which needs `tls/cert.pem`.
        uses_containers: Whether each server's host is its name in compose.yaml, not loopback.

    Raises:
        HubbubError: Mosquitto's security plugin is missing, or a stored file cannot be read.
    """

    def __init__(
        self,
        directory: Path,
        ports: Ports,
        namespace: str,
        *,
        tls_host: str = LOOPBACK,
        uses_containers: bool = False,
    ) -> None:
        self.directory = directory = directory.resolve()
        self.ports = ports
        is_first_start = not self._secrets_file.exists()
        self._secrets = self._load_secrets()
        hosts = ("mosquitto", "redis", "kafka") if uses_containers else [LOOPBACK] * 3
        mosquitto_host, redis_host, kafka_host = hosts
        self.redis = create_redis_server(
            directory / "redis", redis_host, ports.redis, namespace, self._secrets
        )
        self.kafka = Kafka(directory / "kafka", ports.kafka, self._build_kafka_config(), kafka_host)
        secrets = self._secrets
        self.environment = {
            "HUBBUB_MQTT": f"mqtt://{OPERATOR}:{secrets['mqtt']}@{mosquitto_host}:{ports.mqtt}",
            "HUBBUB_KAFKA": f"kafka://hubbub:{secrets['kafka']}@{kafka_host}:{ports.kafka}",
            "HUBBUB_REDIS": f"redis://hubbub:{secrets['redis']}@{redis_host}:{ports.redis}",
            "HUBBUB_DATA_DIRECTORY": str(directory / "history"),
            "HUBBUB_OPERATOR_TOKEN": secrets["token"],
            "HUBBUB_INTAKE_MQTT5": "false",  # unnecessary with this broker's queue limits
            "PUBLIC_REDIS": f"redis://public:{secrets['public']}@{redis_host}:{ports.redis}",
        }
        self.mosquitto = RestoringMosquitto(
            self._accounts_file,
            Settings(
                mqtt=self.environment["HUBBUB_MQTT"],
                redis=self.environment["HUBBUB_REDIS"],
                namespace=namespace,
            ),
            ports.mqtt,
            self._build_mosquitto_config(_find_plugin(), mosquitto_host, tls_host),
            mosquitto_host,
        )
        if is_first_start and not self._accounts_file.exists():
            write_accounts_file(self._accounts_file, {}, secrets["mqtt"])
        self.environment_file = directory / "operator" / "env"
        exports = (
            f"export {name}={shlex.quote(value)}\n" for name, value in self.environment.items()
        )
        write_atomically(self.environment_file, "".join(exports))

    @property
    def _secrets_file(self) -> Path:
        return self.directory / "operator" / "secrets.json"

    def _load_secrets(self) -> Mapping[str, str]:
        file = self._secrets_file
        file.parent.mkdir(parents=True, exist_ok=True)
        file.parent.chmod(0o700)
        if not file.exists():
            names = ("mqtt", "kafka", "redis", "public", "token")
            write_atomically(file, json.dumps({name: generate_secret() for name in names}))
        try:
            return dict(json.loads(file.read_text()))
        except ValueError:
            raise HubbubError(
                f"{file} is not valid JSON; delete it to generate new secrets for the operator"
            ) from None

    @property
    def _accounts_file(self) -> Path:
        return self.directory / "mosquitto" / "accounts.json"

    def _build_mosquitto_config(self, plugin: Path, host: str, tls_host: str) -> str:
        # A client that connects with another's id deletes that session, even the bridge's queue.
        client_id_rule = "use_username_as_clientid true"
        lines = [
            "allow_anonymous false",
            f"plugin {plugin}",
            f"plugin_opt_config_file {self._accounts_file}",
            f"listener {self.ports.phones} {host}",
            client_id_rule,
        ]
        tls = self.directory / "tls"
        if (tls / "cert.pem").exists():
            files = [f"certfile {tls / 'cert.pem'}", f"keyfile {tls / 'key.pem'}"]
            lines += [f"listener {self.ports.phones_tls} {tls_host}", client_id_rule, *files]
        return "\n".join(lines)

    def _build_kafka_config(self) -> str:
        secret = self._secrets["kafka"]
        jaas_config = (
            "org.apache.kafka.common.security.plain.PlainLoginModule required"
            f' username="hubbub" password="{secret}" user_hubbub="{secret}";'
        )
        return "\n".join(
            [
                "listener.security.protocol.map=CLIENTS:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
                "sasl.enabled.mechanisms=PLAIN",
                "sasl.mechanism.inter.broker.protocol=PLAIN",
                "sasl.mechanism.controller.protocol=PLAIN",
                f"listener.name.clients.plain.sasl.jaas.config={jaas_config}",
                f"listener.name.controller.plain.sasl.jaas.config={jaas_config}",
            ]
        )


def _find_plugin() -> Path:
    installation = Path(find_program(Mosquitto.program) or "").resolve().parent.parent
    for pattern in ("lib*", "lib/*"):
        for plugin in installation.glob(f"{pattern}/{PLUGIN_FILE_NAME}"):
            return plugin
    raise HubbubError(f"cannot find Mosquitto 2's {PLUGIN_FILE_NAME}; `make servers` installs it")
