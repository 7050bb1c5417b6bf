"""Loads settings from a TOML file, the environment and the command line, in rising priority."""

import difflib
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
lazy from pydantic_settings import BaseSettings, EnvSettingsSource

from edge_agent.errors import HubbubError
from stream_processor.settings.model import Settings
from stream_processor.settings.namespace import NamespaceConfig
from stream_processor.settings.section import flatten_values

DEFAULT_FILE = Path("hubbub.toml")
ENV_PREFIX = "hubbub_"


SETTING_KEYS = list(flatten_values(Settings().model_dump()))


def load_settings(overrides: Mapping[str, Any] | None = None, file: Path | None = None) -> Settings:
    """Combine `file` (by default `hubbub.toml`), `HUBBUB_*` variables and dotted `overrides`.

    Raises:
        HubbubError: A key is unknown, a value is invalid, or the file is not TOML.
    """
    return parse_settings({**_read_file(file), **_read_environment(), **(overrides or {})})


def parse_settings(values: Mapping[str, Any]) -> Settings:
    """Validate `values`, whose keys are dotted. Raises `HubbubError` for the first invalid one."""
    nested: dict[str, Any] = {}
    for key, value in values.items():
        if key not in SETTING_KEYS:
            matches = difflib.get_close_matches(key, SETTING_KEYS, 1)
            hint = "".join(f"; did you mean {match}?" for match in matches)
            raise HubbubError(f"there is no setting {key!r}{hint}")
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        return Settings.model_validate(nested)
    except ValidationError as error:
        details = error.errors()[0]
        key, message = ".".join(map(str, details["loc"])), details["msg"]
        raise HubbubError(f"setting {key}: {message.removeprefix('Value error, ')}") from None


def override_config(
    config: NamespaceConfig, given: Settings, overrides: Mapping[str, Any]
) -> Settings:
    """Return `config` with the values that `given` sets explicitly, and then dotted `overrides`."""
    layers = (flatten_values(model.model_dump(exclude_unset=True)) for model in (config, given))
    return parse_settings({**next(layers), **next(layers), **overrides})


def _read_file(file: Path | None) -> dict[str, Any]:
    if file is None and not DEFAULT_FILE.exists():
        return {}
    file = file or DEFAULT_FILE
    try:
        return flatten_values(tomllib.loads(file.read_text(encoding="utf-8-sig")))
    except ValueError as error:
        raise HubbubError(f"{file} is not valid TOML: {error}") from None


def _read_environment() -> dict[str, Any]:
    if not any(name.lower().startswith(ENV_PREFIX) for name in os.environ):
        return {}  # importing pydantic-settings would slow every command's start

    class EnvironmentFields(BaseSettings, Settings):  # type: ignore[misc]
        """Gives pydantic-settings the fields of `Settings`. It is never instantiated."""

    values: dict[str, Any] = {}
    for delimiter in ("_", "__"):  # HUBBUB_NOISE_RADIUS_M and HUBBUB_NOISE__RADIUS_M
        source = EnvSettingsSource(
            EnvironmentFields,
            env_prefix=ENV_PREFIX,
            env_nested_delimiter=delimiter,
            env_nested_max_split=1,
            env_ignore_empty=True,
        )
        values |= flatten_values(source())
    return {key: value for key, value in values.items() if key in SETTING_KEYS}
