"""All settings of one process: the namespace's configuration, server addresses and limits."""

from pathlib import Path
from typing import Any

from pydantic import Field, SecretStr

from edge_agent.topics import NAMESPACE_PATTERN
from stream_processor.settings.alerts import AlertSettings
from stream_processor.settings.intake import IntakeSettings
from stream_processor.settings.namespace import NamespaceConfig, PrivacySettings
from stream_processor.settings.web import WebSettings


class Settings(NamespaceConfig):
    """Immutable. The constructor reads no file or environment variable: `load_settings` does."""

    namespace: str = Field(
        "hubbub", pattern=f"^{NAMESPACE_PATTERN}$", description="The name of one city or study"
    )
    mqtt: str = Field("mqtt://127.0.0.1:1883", repr=False, description="The MQTT broker's URL")
    kafka: str | None = Field(
        None, repr=False, description="Kafka's address. If unset, the log is a Redis Stream"
    )
    redis: str = Field("redis://127.0.0.1:6379", repr=False, description="Redis's URL")
    data_directory: Path = Field(
        Path("hubbub-data"), description="Where processors keep the history and their checkpoints"
    )
    partitions: int = Field(
        12, ge=1, le=1024, description="The partition count of a Kafka topic that Hubbub creates"
    )
    failover_s: float = Field(
        6, ge=1, le=300, description="Seconds without a heartbeat before a processor is replaced"
    )
    operator_token: SecretStr | None = Field(
        None, description="The bearer token that authorizes every private HTTP route"
    )
    alerts: AlertSettings = AlertSettings()
    intake: IntakeSettings = IntakeSettings()
    web: WebSettings = WebSettings()

    def get_namespace_config(self) -> NamespaceConfig:
        """Return the part that is stored with the namespace, with every decided value set."""
        undecided = {"timezone"} - self.model_fields_set
        return NamespaceConfig(
            **self.model_dump(include=NamespaceConfig.model_fields.keys() - undecided)
        )

    def get_analysis_settings(self) -> dict[str, Any]:
        """Return the settings that a replay's results depend on, as JSON values.

        `osm_path` is reduced to the file's name, which is the same on every machine. The names of
        private stations are left out.
        """
        config = self.get_namespace_config()
        values = config.model_dump(mode="json", exclude={"retention", "osm_path"})
        del values["stations"]["private"]
        return values | ({"osm_path": self.osm_path.name} if self.osm_path else {})

    def without_threshold(self) -> Settings:
        """Return a copy with `privacy.min_devices` at 1, for the operator's private views."""
        return self.model_copy(update={"privacy": PrivacySettings(min_devices=1)})
