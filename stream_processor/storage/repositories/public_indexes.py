"""The public geo set, rankings and series. See docs/redis.md."""

from collections.abc import Iterable, Mapping, Sequence

from stream_processor.model.views import View
from stream_processor.storage import keys
from stream_processor.storage.base import Store, WriteBatch

CITY = "city"  # in place of a cell, for the series of all cells
MAX_GEO_LATITUDE = 85.05  # Redis rejects positions that are closer to a pole
MAX_RANKED_ITEMS = 1000


class PublicIndexRepository:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def is_indexed(self, view: View) -> bool:
        """Return whether the keys that are derived from `view` have been written for all of it."""
        return any(await self._store.read_fields(keys.INDEXED_VIEWS, [view]))

    def mark_indexed(self, writes: WriteBatch, view: View) -> None:
        writes.set_fields(keys.INDEXED_VIEWS, {view: 1})

    async def delete_index(self, writes: WriteBatch, view: View) -> None:
        """Delete the keys that are derived from `view`."""
        if view == "pois":
            writes.delete_keys(keys.POI_POSITIONS, keys.BUSIEST_POIS)
        elif view == "noise":
            series_keys = map(_build_series_key, await self._store.list_fields(keys.SERIES_CELLS))
            writes.delete_keys(keys.LOUDEST_CELLS, keys.SERIES_CELLS, *series_keys)

    def update_poi_positions(
        self, writes: WriteBatch, positions: Mapping[str, Sequence[float]], removed: Iterable[str]
    ) -> None:
        """`positions` has a longitude and a latitude, by POI id."""
        valid = {poi: at for poi, at in positions.items() if abs(at[1]) <= MAX_GEO_LATITUDE}
        removed = list(removed)
        writes.remove_members(keys.POI_POSITIONS, [*removed, *positions.keys() - valid])
        writes.remove_members(keys.BUSIEST_POIS, removed)
        writes.add_positions(keys.POI_POSITIONS, valid)

    async def read_poi_positions(self) -> list[tuple[str, float, float]]:
        """Return each POI's id, longitude and latitude."""
        return await self._store.read_positions(keys.POI_POSITIONS)

    def set_busiest_pois(self, writes: WriteBatch, device_counts: Mapping[str, int]) -> None:
        _set_ranking(writes, keys.BUSIEST_POIS, device_counts)

    def set_loudest_cells(
        self, writes: WriteBatch, levels_db: Mapping[str, float], start_ms: int
    ) -> None:
        _set_ranking(writes, keys.LOUDEST_CELLS, levels_db)
        writes.set_fields(keys.PUBLIC_META, {"loudest_window": start_ms // 1000})

    def reset_series(self, writes: WriteBatch, cell: str, *, is_kept: bool) -> None:
        writes.delete_keys(_build_series_key(cell))
        if is_kept:
            writes.set_fields(keys.SERIES_CELLS, {cell: 1})
        else:
            writes.delete_fields(keys.SERIES_CELLS, [cell])

    def add_series_entry(
        self, writes: WriteBatch, cell: str, entry_id: tuple[int, int], fields: Mapping[str, float]
    ) -> None:
        writes.add_entry(_build_series_key(cell), entry_id, fields)

    def delete_series_entry(self, writes: WriteBatch, cell: str, entry_id: tuple[int, int]) -> None:
        writes.delete_entry(_build_series_key(cell), entry_id)

    def trim_series(self, writes: WriteBatch, cell: str, first_ms: int) -> None:
        writes.trim_numbered(_build_series_key(cell), first_ms)


def _build_series_key(cell: str) -> str:
    return keys.SERIES + (cell if cell == CITY else f"cell:{cell}")


def _set_ranking(writes: WriteBatch, key: str, scores: Mapping[str, float]) -> None:
    writes.delete_keys(key)
    highest = sorted(scores, key=lambda member: -scores[member])[:MAX_RANKED_ITEMS]
    writes.add_scores(key, {member: scores[member] for member in highest})
