"""The `timezone` setting is undecided until it is given, or taken from positions."""

from stream_processor.settings.namespace import NamespaceConfig


def has_timezone(config: NamespaceConfig) -> bool:
    return "timezone" in config.model_fields_set


def apply_default_timezone[Config: NamespaceConfig](config: Config, timezone: str | None) -> Config:
    """Return `config` with `timezone`, unless it has a zone already or `timezone` is None."""
    if has_timezone(config) or timezone is None:
        return config
    return config.model_copy(update={"timezone": timezone})
