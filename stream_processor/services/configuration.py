"""Changes a namespace's configuration, and withdraws the public results that depend on it."""

import asyncio
from collections.abc import Mapping
from typing import Any, NamedTuple

from edge_agent.errors import HubbubError
from stream_processor.formats.osm import read_osm
from stream_processor.messaging.log import EventLog
from stream_processor.model.views import VIEWS, View
from stream_processor.settings import NamespaceConfig
from stream_processor.settings.namespace import FIXED_SECTIONS
from stream_processor.settings.section import flatten_values
from stream_processor.settings.sources import parse_settings
from stream_processor.settings.timezone import has_timezone
from stream_processor.storage.base import Store, WriteBatch
from stream_processor.storage.history.map_statistics import list_finalized_days
from stream_processor.storage.history_reader import open_history
from stream_processor.storage.repositories.namespace import NamespaceRepository
from stream_processor.storage.repositories.public_indexes import PublicIndexRepository
from stream_processor.storage.repositories.public_views import PublicViewRepository

# The first matching prefix of a changed key gives the views to delete. The crowd stage recomputes
# every view after any change, so a view needs an entry only if its old items must not remain.
INVALIDATED_VIEWS: dict[str, tuple[View, ...]] = {
    "privacy.": (*VIEWS, "zones"),
    "noise.h3_resolution": ("noise", "cells", "alerts"),
    "noise.": ("noise",),
    "stations.": ("cells", "alerts"),
    "pois.sleeper_share": ("pois", "noise"),
    "": (),
}


class ConfigChange(NamedTuple):
    values: dict[str, tuple[Any, Any]]  # the old and the new value, by dotted key
    finalized_day_count: int  # days whose readings are gone, so that they cannot be recomputed


async def change_config(
    store: Store, log: EventLog, name: str, values: Mapping[str, str]
) -> ConfigChange:
    """Store `values`, by dotted key, in the configuration of the namespace `name`.

    The same commit deletes the dependent views and fences out the crowd stage, which then loads
    the new configuration and publishes them again. The other roles follow within a few seconds.

    Raises:
        HubbubError: The namespace does not exist, or a key is unknown, fixed or given a bad value.
    """
    repository, public_views = NamespaceRepository(store), PublicViewRepository(store)
    while True:
        namespace = await repository.require_namespace(name)
        namespace.check_log_backend(log.backend)
        config, changed = _merge_config(namespace.config, values)
        if "osm_path" in changed and config.osm_path:
            await asyncio.to_thread(read_osm, config.osm_path)  # raises for an unreadable file
        views = {
            view
            for key in changed
            for view in next(v for prefix, v in INVALIDATED_VIEWS.items() if key.startswith(prefix))
        }
        writes = WriteBatch()
        if changed:
            check = repository.write_config(writes, config, log.backend, namespace.config_revision)
            # With the change count as a check, so that no item is published in between.
            checks = [check, await public_views.build_unchanged_check()]
            for view in sorted(views):
                await PublicIndexRepository(store).delete_index(writes, view)
                if ids := sorted(await public_views.list_ids(view)):
                    public_views.write_change(writes, view, {}, ids)
            if not await store.commit(writes, checks):
                continue
        await log.write_config(config)
        return ConfigChange(changed, len(list_finalized_days(await open_history(store))))


def _merge_config(
    config: NamespaceConfig, values: Mapping[str, str]
) -> tuple[NamespaceConfig, dict[str, tuple[Any, Any]]]:
    old = flatten_values(config.model_dump())
    settings = parse_settings({**flatten_values(config.model_dump(exclude_unset=True)), **values})
    new = flatten_values(settings.model_dump())
    for key in values:
        if key not in old:
            raise HubbubError(f"{key} belongs to each process: set it in hubbub.toml or with --set")
        is_decided = key != "timezone" or has_timezone(config)
        if key.partition(".")[0] in FIXED_SECTIONS and is_decided and new[key] != old[key]:
            raise HubbubError(
                f"{key} cannot change, because the stored device states depend on it: replay a"
                " recording into another namespace"
            )
    # A section that an older release did not store stays undecided until a processor starts.
    merged = NamespaceConfig(
        **{name: getattr(settings, name) for name in settings.model_fields_set}
    )
    is_undecided = {key: key.partition(".")[0] not in config.model_fields_set for key in values}
    changed = {
        key: (old[key], new[key]) for key in values if is_undecided[key] or old[key] != new[key]
    }
    return NamespaceConfig(**merged.model_dump(include=merged.model_fields_set)), changed
