"""Selects the namespace that a command sends to over MQTT."""

from edge_agent.delivery import infer_namespace
lazy from stream_processor.settings import Settings


def get_configured_namespace(settings: Settings) -> str | None:
    """Return `namespace` if a file, a variable or an option has set it, or else None."""
    return settings.namespace if "namespace" in settings.model_fields_set else None


def select_target_namespace(settings: Settings) -> str | None:
    """Return the configured namespace, or else the one that the broker's bridges imply."""
    return get_configured_namespace(settings) or infer_namespace(settings.mqtt, settings.namespace)
