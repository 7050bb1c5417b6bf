"""Settings of the delivery of alerts. `NoiseSettings` has their thresholds."""

from urllib.parse import urlsplit

from pydantic import ConfigDict, Field, SecretStr, field_validator

from stream_processor.settings.section import Section


class AlertSettings(Section):
    model_config = ConfigDict(hide_input_in_errors=True)

    webhook_url: SecretStr | None = Field(
        None,
        description="Receives each alert as JSON. It is a secret that no namespace stores, so give "
        "it to every processor",
    )

    @field_validator("webhook_url")
    @classmethod
    def _check_url(cls, url: SecretStr | None) -> SecretStr | None:
        if not url:
            return None
        text = url.get_secret_value()
        try:
            parts = urlsplit(text)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid or not text.isprintable() or " " in text:
            raise ValueError("it must be an http:// or https:// URL")
        return url
