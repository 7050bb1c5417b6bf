"""The operator that counts the devices that are at each POI."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import override

import numpy as np
import polars as pl
lazy from scipy.spatial import KDTree

from stream_processor.analytics.geo.cartesian import convert_to_cartesian
from stream_processor.analytics.operators.base import Operator
from stream_processor.model.events import VisitsChanged
from stream_processor.model.localtime import HOUR_MS
from stream_processor.model.records import (
    E7,
    STAY_DTYPE,
    StayArray,
    anti_join_records,
    concatenate_records,
    select_records,
)
from stream_processor.settings import Settings

MAX_SILENCE_MS = HOUR_MS // 2
MAX_STAY_MS = 10 * HOUR_MS  # a longer one may be at a residence beside the POI


@dataclass(frozen=True)
class PresenceRequested:
    """The next computation is for `now_ms` and `pois`, which has `poi`, `lat` and `lon`."""

    now_ms: int
    pois: pl.DataFrame


PresenceEvent = VisitsChanged | PresenceRequested


class PresenceOperator(Operator[PresenceEvent, dict[str, int], StayArray]):
    """A device is at the POI nearest to its open stay, within the POIs' radius.

    The result is by POI id, rounded down to whole groups of `privacy.min_devices`, and without
    zeros. The snapshot is the open stays.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._stays = settings, np.empty(0, STAY_DTYPE)
        self._request = PresenceRequested(0, pl.DataFrame())

    @override
    def apply(self, events: Iterable[PresenceEvent]) -> None:
        for event in events:
            match event:
                case VisitsChanged(stays, _, removed_stays, erased_keys):
                    is_erased = np.isin(self._stays["device"], np.array(erased_keys, np.uint64))
                    kept = anti_join_records(
                        select_records(self._stays, ~is_erased), stays, "start"
                    )
                    if removed_stays is not None:
                        kept = anti_join_records(kept, removed_stays, "start")
                    open_stays = select_records(stays, stays["open"])
                    self._stays = concatenate_records([kept, open_stays], STAY_DTYPE)
                case PresenceRequested(now_ms):
                    is_recent = self._stays["end"] >= now_ms - MAX_SILENCE_MS
                    self._request, self._stays = event, select_records(self._stays, is_recent)

    @override
    def compute(self) -> dict[str, int]:
        now_ms, pois, stays = self._request.now_ms, self._request.pois, self._stays
        stays = select_records(
            stays, (stays["start"] <= now_ms) & (stays["start"] > now_ms - MAX_STAY_MS)
        )
        if not (len(pois) and len(stays)):
            return {}
        _, nearest = KDTree(
            convert_to_cartesian(pois["lat"].to_numpy(), pois["lon"].to_numpy())
        ).query(
            convert_to_cartesian(stays["lat_e7"] / E7, stays["lon_e7"] / E7),
            distance_upper_bound=self._settings.pois.effective_radius_m,
        )
        group_size = self._settings.privacy.min_devices
        counts = np.bincount(nearest, minlength=len(pois))[: len(pois)] // group_size * group_size
        return {
            poi: count for poi, count in zip(pois["poi"], counts.tolist(), strict=True) if count
        }

    @override
    def snapshot(self) -> StayArray:
        return self._stays

    @override
    def restore(self, snapshot: StayArray) -> None:
        self._stays = snapshot
