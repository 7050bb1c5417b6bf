"""Combines the settings that a process was given with its namespace's stored configuration."""

from edge_agent.errors import HubbubError
from stream_processor.settings.model import Settings
from stream_processor.settings.namespace import FIXED_SECTIONS, NamespaceConfig
from stream_processor.settings.section import flatten_values
from stream_processor.settings.timezone import has_timezone


class ConfigConflictError(HubbubError):
    """A process was given a value that differs from its namespace's."""


class SettingsResolver:
    """Holds a process's effective `settings`: those given, overridden by the stored ones."""

    def __init__(self, given: Settings) -> None:
        self.settings = given
        self.is_resolved = False
        self.has_stored_timezone = False
        self._given = given

    def apply_config(self, config: NamespaceConfig | None) -> Settings:
        """Adopt the stored `config`, if there is one, and return the effective settings.

        Raises:
            ConfigConflictError: The first config contradicts a value that was given explicitly.
                Later ones come from `hubbub configure`, and a running process follows them.
        """
        if config is not None:
            if not self.is_resolved:
                self._check_conflicts(config)
            self.has_stored_timezone = has_timezone(config)
            sections = {name: getattr(config, name) for name in config.model_fields_set}
            self.settings, self.is_resolved = self.settings.model_copy(update=sections), True
        return self.settings

    def _check_conflicts(self, config: NamespaceConfig) -> None:
        stored = flatten_values(config.model_dump(exclude_unset=True))
        for key, value in flatten_values(self._given.model_dump(exclude_unset=True)).items():
            if key in stored and stored[key] != value:
                advice = (
                    "replay a recording with the new value"
                    if key.partition(".")[0] in FIXED_SECTIONS
                    else f"change the namespace with `hubbub configure {key}={value}`"
                )
                raise ConfigConflictError(
                    f"namespace {self._given.namespace!r} has {key}={stored[key]}, but {value} was"
                    f" given: remove the setting, or {advice}"
                )
