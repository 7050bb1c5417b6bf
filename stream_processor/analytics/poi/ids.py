"""POI ids. An id is the H3 cell, about 20 m across, where the POI was first detected.

An id therefore encodes a position, and no table of earlier ids is needed: an id belongs to the
nearest POI that covers its position.
"""

import bisect
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple

import h3
import polars as pl

from stream_processor.analytics.geo.distance import compute_haversine_m
from stream_processor.model.earth import METERS_PER_DEGREE

ID_RESOLUTION, FALLBACK_RESOLUTION = 12, 15
MARGIN_M = 20  # A POI covers its radius plus this margin.


class Extent(NamedTuple):
    """The center and radius of a POI."""

    lat: float
    lon: float
    radius_m: float


def resolve_poi_id(old_id: str, table: pl.DataFrame) -> str | None:
    """Return the id of the POI in `table` that `old_id` refers to, or None if there is none."""
    if old_id in table["poi"]:
        return old_id
    extents = [Extent(*row) for row in table.select(Extent._fields).iter_rows()]
    return next(
        (table["poi"][poi_index] for _, _, poi_index in _match_ids([old_id], extents)), None
    )


def assign_ids(
    extents: Sequence[Extent], old_ids: Iterable[str], reserved_ids: Container[str]
) -> list[str]:
    """Return an id per extent: the nearest of `old_ids` that it covers, or else a new id.

    A new id is never one of `reserved_ids`.
    """
    id_by_index = {
        poi_index: old_id
        for _, old_id, poi_index in sorted(_match_ids(old_ids, extents), reverse=True)
    }
    assigned_ids = set(id_by_index.values())
    for extent, poi_index in sorted(
        (extent, poi_index) for poi_index, extent in enumerate(extents)
    ):
        if poi_index not in id_by_index:
            id_by_index[poi_index] = next(
                poi_id
                for poi_id in _generate_candidate_ids(extent)
                if poi_id not in reserved_ids and poi_id not in assigned_ids
            )
            assigned_ids.add(id_by_index[poi_index])
    return [id_by_index[poi_index] for poi_index in range(len(extents))]


def _generate_candidate_ids(extent: Extent) -> Iterator[str]:
    """Yield the cell of the extent's center, then its child cells in case that id is in use."""
    cell = h3.latlng_to_cell(extent.lat, extent.lon, ID_RESOLUTION)
    yield cell
    yield from h3.cell_to_children(cell, FALLBACK_RESOLUTION)


def _match_ids(ids: Iterable[str], extents: Sequence[Extent]) -> Iterator[tuple[float, str, int]]:
    """Yield (distance in meters, id, index of the nearest covering extent) per covered id."""
    sorted_extents = sorted((extent, poi_index) for poi_index, extent in enumerate(extents))
    lats = [extent.lat for extent, _ in sorted_extents]
    band_degrees = (
        max((extent.radius_m for extent in extents), default=0) + MARGIN_M
    ) / METERS_PER_DEGREE
    for poi_id in ids:
        if not (re.fullmatch("[0-9a-f]{15}", poi_id) and h3.is_valid_cell(poi_id)):
            continue
        lat, lon = h3.cell_to_latlng(poi_id)
        matches = [
            (distance_m, poi_id, poi_index)
            for extent, poi_index in sorted_extents[
                bisect.bisect(lats, lat - band_degrees) : bisect.bisect(lats, lat + band_degrees)
            ]
            if (distance_m := compute_haversine_m(lat, lon, extent.lat, extent.lon))
            <= extent.radius_m + MARGIN_M
        ]
        if matches:
            yield min(matches)
