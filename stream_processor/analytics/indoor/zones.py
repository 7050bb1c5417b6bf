"""Zones from a floor plan, from a grid, or from clustering the positions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import shapely

from stream_processor.analytics.indoor.records import IndexArray, IndoorRecords
lazy from stream_processor.analytics.clustering.compact import CompactClustering

NO_ZONE = -1
HULL_MARGIN_M = 3.0

type FloorNames = Sequence[str | None]


@dataclass(frozen=True)
class Zone:
    """A named area in meters. In a plan, a `floor` of None means every floor."""

    name: str
    floor: str | None
    shape: shapely.Geometry


def expand_plan_to_floors(plan: Sequence[Zone], floors: FloorNames) -> list[Zone]:
    """Return the plan's zones on each of `floors`, merging the polygons that share a name.

    A name that occurs on several floors is prefixed with its floor, as in `2/east`.
    """
    parts: dict[tuple[str, str | None], list[shapely.Geometry]] = {}
    for floor in floors:
        for zone in plan:
            if floor is None or zone.floor in (None, floor):
                parts.setdefault((zone.name, floor), []).append(zone.shape)
    name_counts = Counter(name for name, _ in parts)
    return [
        Zone(
            _prefix_with_floor(name, floor) if name_counts[name] > 1 else name,
            floor,
            shapely.union_all(shapes),
        )
        for (name, floor), shapes in parts.items()
    ]


def _prefix_with_floor(name: str, floor: str | None) -> str:
    return name if floor is None else f"{floor}/{name}"


def assign_zones(records: IndoorRecords, zones: Sequence[Zone], floors: FloorNames) -> IndexArray:
    """Return each record's index into `zones`, or `NO_ZONE`.

    Where polygons overlap, such as a shop and the outline of its floor, the smallest one is used.
    """
    order = np.argsort(records.location_m[:, 0])
    (x, y), floor = records.location_m[order].T.copy(), records.floor[order]
    zone_indices = np.full(len(records), NO_ZONE)
    parts, part_zone_indices = shapely.get_parts([zone.shape for zone in zones], return_index=True)
    shapely.prepare(parts)
    for part in np.argsort(-shapely.area(parts), kind="stable"):
        left, bottom, right, top = parts[part].bounds
        x_range = slice(np.searchsorted(x, left), np.searchsorted(x, right, side="right"))
        is_on_floor = floor[x_range] == floors.index(zones[part_zone_indices[part]].floor)
        rows = x_range.start + np.flatnonzero(
            is_on_floor & (bottom <= y[x_range]) & (y[x_range] <= top)
        )
        zone_indices[order[rows[shapely.intersects_xy(parts[part], x[rows], y[rows])]]] = (
            part_zone_indices[part]
        )
    return zone_indices


def assign_grid_zones(
    records: IndoorRecords, size_m: float, floors: FloorNames
) -> tuple[list[Zone], IndexArray]:
    """Assign the records to a grid of `size_m` squares that starts at the origin.

    Returns:
        The cells that contain a record, named like `x3y0`, and each record's index into them.
    """
    column, row = (records.location_m // size_m).astype(np.int64).T
    record_cells = pl.DataFrame({"floor": records.floor, "column": column, "row": row})
    cells = record_cells.unique().sort(pl.all())
    zones = []
    for floor, x, y in cells.iter_rows():
        name = _prefix_with_floor(f"x{x}y{y}", floors[floor] if len(floors) > 1 else None)
        square = shapely.box(x * size_m, y * size_m, (x + 1) * size_m, (y + 1) * size_m)
        zones.append(Zone(name, floors[floor], square))
    indexed_cells = record_cells.join(
        cells.with_row_index(), on=cells.columns, maintain_order="left"
    )
    return zones, indexed_cells["index"].to_numpy().astype(np.intp)


def discover_zones(records: IndoorRecords, floors: FloorNames) -> list[Zone]:
    """Cluster each floor's records, and return the Voronoi cells of the centers as zones."""

    zones = []
    for floor_index in np.unique(records.floor):
        floor_records = records[records.floor == floor_index]
        model = CompactClustering(min_relevance=0).fit(
            floor_records.location_m, sample_weight=floor_records.weight
        )
        centers = np.tile(floor_records.location_m[0], (len(model.cluster_centers_), 1))
        centers[:, model.kept_features_] = model.cluster_centers_
        hull = shapely.multipoints(floor_records.location_m).convex_hull.buffer(HULL_MARGIN_M)
        sites = shapely.multipoints(np.unique(centers.round(2), axis=0))
        cells = shapely.voronoi_polygons(sites, extend_to=hull, ordered=True).geoms or [hull]
        zones += [
            Zone(f"zone {number}", floors[floor_index], cell & hull)
            for number, cell in enumerate(cells, 1)
        ]
    if len(floors) > 1:
        return [replace(zone, name=_prefix_with_floor(zone.name, zone.floor)) for zone in zones]
    return zones
