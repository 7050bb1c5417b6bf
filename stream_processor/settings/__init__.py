"""The settings model, its sources, and the configuration that is stored with a namespace."""

from stream_processor.settings.model import Settings
from stream_processor.settings.namespace import NamespaceConfig
from stream_processor.settings.resolver import ConfigConflictError, SettingsResolver
lazy from stream_processor.settings.sources import load_settings

__all__ = [
    "ConfigConflictError",
    "NamespaceConfig",
    "Settings",
    "SettingsResolver",
    "load_settings",
]
