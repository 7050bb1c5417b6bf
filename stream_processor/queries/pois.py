"""The public POIs of a period, from the same groups of visits as the `pois` view."""

import asyncio

import polars as pl
from pydantic_core import from_json, to_json

from stream_processor.analytics.poi.profiles import GroupArray, summarize_groups
from stream_processor.model.time_range import TimeRange
from stream_processor.settings import Settings
from stream_processor.storage.base import Store
from stream_processor.storage.history.poi_groups import read_poi_groups
from stream_processor.storage.history_reader import find_directory
from stream_processor.storage.repositories.namespace import NamespaceRepository


async def query_period_pois(
    store: Store, settings: Settings, rows: pl.DataFrame, period: TimeRange
) -> pl.DataFrame:
    """Return the POIs that have a complete group in `period`, with that period's statistics.

    Args:
        store: The namespace's store.
        settings: Gives the privacy threshold, which may be newer than the groups.
        rows: POIs of the view, with `poi`, `visits` and the GeoJSON feature as `body`.
        period: Whole hours.
    """
    namespace = await NamespaceRepository(store).find_namespace()

    def compute_rows() -> pl.DataFrame:
        directory = find_directory(store, namespace) if namespace else None
        groups = read_poi_groups(directory, period) if directory else {}
        return _replace_statistics(rows, groups, settings.privacy.min_devices)

    return await asyncio.to_thread(compute_rows)


def _replace_statistics(
    rows: pl.DataFrame, groups: dict[str, GroupArray], min_devices: int
) -> pl.DataFrame:
    rows, bodies, visit_counts = rows.filter(pl.col("poi").is_in(list(groups))), [], []
    for poi_id, body in rows.select("poi", "body").iter_rows():
        feature, columns = from_json(body), summarize_groups(groups[poi_id])
        feature["properties"] |= columns
        bodies.append(to_json(feature, inf_nan_mode="null").decode())
        visit_counts.append(columns["visits"] if columns["devices"] >= min_devices else None)
    return rows.with_columns(
        body=pl.Series(bodies, dtype=pl.String), visits=pl.Series(visit_counts, dtype=pl.Int64)
    ).drop_nulls("visits")
