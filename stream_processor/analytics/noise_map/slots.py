"""Decides which observations measure a slot's level directly, and for what share of the slot.

In a cell without a field, they all do, except the outliers of a slot. In a cell with a field, the
model gives the usual level, and only a crowd, a station or an event replaces it.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from stream_processor.analytics.noise.device_windows import SLOT_MS
from stream_processor.analytics.noise.filters import MIN_CONSENSUS_DEVICES
from stream_processor.analytics.noise.outliers import compute_consensus_db
from stream_processor.analytics.noise_map.admission import (
    STATION_LAYER,
    STATIONARY_LAYER,
    Admitted,
)
from stream_processor.analytics.noise_map.grid import BIN_SHIFT
from stream_processor.analytics.noise_map.runs import (
    average_by_index,
    mark_first_rows,
    number_keys,
    sum_by_index,
)
from stream_processor.model.arrays import BoolArray, FloatArray, IntArray
from stream_processor.model.localtime import HOUR_MS
from stream_processor.model.map_records import STATIONARY
from stream_processor.settings import Settings

SLOTS_PER_HOUR = HOUR_MS // SLOT_MS
HEADROOM_DB = 15.0  # above its group's median device, for a level that no other device confirms
MIN_EVENT_DB = 10.0
MIN_EVENT_SHARE = 1 / 3  # of the devices in the cell in that hour
MAX_SITE_RESIDUAL_DB = 6.0
MIN_OUTDOOR_SHARE = 0.8


class SlotShares(NamedTuple):
    """For each observation. The devices of a slot have equal shares, whatever their sample rates.

    Attributes:
        slot_indices: The number of its cell and slot.
        device_counts: The distinct devices in that slot.
        shares: Its share of the slot. It is 0 for an outlier.
    """

    slot_indices: IntArray
    device_counts: FloatArray
    shares: FloatArray


def share_slots(admitted: Admitted, levels_db: FloatArray, settings: Settings) -> SlotShares:
    """Divide each slot among the devices whose `levels_db` agree with its loudest consensus."""
    observations, tolerance_db = admitted.observations, settings.noise.effective_tolerance_db
    slots = number_keys(observations["cell"], observations["time"] // SLOT_MS)
    visits = number_keys(slots, observations["device"])
    visit_sizes = np.bincount(visits)
    visit_db = 10 * np.log10(sum_by_index(visits, 10 ** (levels_db / 10)) / visit_sizes)
    slot_of_visit = np.zeros(len(visit_sizes), np.int64)
    slot_of_visit[visits] = slots
    device_counts = np.bincount(slot_of_visit)
    consensus_db = compute_consensus_db(visit_db, slot_of_visit, tolerance_db)
    is_inlier = np.abs(visit_db - consensus_db[slot_of_visit]) <= tolerance_db
    is_inlier |= device_counts[slot_of_visit] < MIN_CONSENSUS_DEVICES
    is_inlier[visits[admitted.layers == STATION_LAYER]] = True
    shares = is_inlier / visit_sizes / sum_by_index(slot_of_visit, is_inlier)[slot_of_visit]
    return SlotShares(slots, device_counts[slots].astype(float), shares[visits])


def limit_unconfirmed(
    admitted: Admitted, levels_db: FloatArray, slots: SlotShares
) -> tuple[FloatArray, FloatArray]:
    """Return the levels and the shares of slots, with a limit on what one device can do alone.

    A device's unconfirmed observations count as at most one slot in each group. Their level is
    limited to `HEADROOM_DB` above that of the group's median device.
    """
    is_unconfirmed = slots.device_counts < MIN_CONSENSUS_DEVICES
    members = number_keys(admitted.groups, admitted.observations["device"])
    member_db = average_by_index(members, levels_db, np.ones(len(levels_db)))[members]
    table = pl.DataFrame(
        {"group": admitted.groups, "level_db": member_db, "is_first": mark_first_rows(members)}
    )
    median_db = table.select(pl.col("level_db").filter("is_first").median().over("group"))
    ceilings_db = np.where(is_unconfirmed, median_db.to_series().to_numpy() + HEADROOM_DB, np.inf)
    unconfirmed_slots = sum_by_index(members, slots.shares * is_unconfirmed).clip(1)[members]
    shares = np.where(is_unconfirmed, slots.shares / unconfirmed_slots, slots.shares)
    return np.minimum(levels_db, ceilings_db), shares


def find_credible_rows(admitted: Admitted, residuals_db: FloatArray, min_devices: int) -> BoolArray:
    """Return a mask of the observations that are outdoors, in cells that have a field.

    Stationary phones count only as a crowd of `min_devices` in one bin and slot. Its site must
    agree with the field on average, or most of the crowd must have been classified as outdoors.
    """
    observations, is_stationary = admitted.observations, admitted.layers == STATIONARY_LAYER
    sites = number_keys(observations["cell"], observations["spot"] >> BIN_SHIFT)
    site_db = average_by_index(sites, residuals_db, is_stationary)[sites]
    crowds = number_keys(sites, observations["time"] // SLOT_MS)
    is_outdoors = (observations["kind"] != STATIONARY) * 1.0
    is_member = is_stationary & mark_first_rows(crowds, observations["device"], is_stationary)
    is_crowd = sum_by_index(crowds, is_member) >= max(MIN_CONSENSUS_DEVICES, min_devices)
    is_outdoor_crowd = average_by_index(crowds, is_outdoors, is_stationary) >= MIN_OUTDOOR_SHARE
    is_credible = is_outdoor_crowd[crowds] | (np.abs(site_db) <= MAX_SITE_RESIDUAL_DB)
    return np.asarray(~is_stationary | (is_crowd[crowds] & is_credible))


def measure_deviations(
    admitted: Admitted, residuals_db: FloatArray, slots: SlotShares, quorums: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the time in slots that each observation measures, and its hour's count of such bins.

    An observation measures its share of a slot that has `quorums` devices. It is part of an event
    if as many devices in the cell are `MIN_EVENT_DB` above the model within the hour. The hour's
    observed slots then stand for all of its slots.
    """
    observations = admitted.observations
    hours = number_keys(observations["cell"], observations["time"] // HOUR_MS)

    def count_distinct(keys: IntArray, mask: BoolArray) -> FloatArray:
        return sum_by_index(hours, mask & mark_first_rows(hours, keys, mask))[hours]

    is_inlier = slots.shares > 0
    is_loud = is_inlier & (residuals_db >= MIN_EVENT_DB)
    loud_counts = count_distinct(observations["device"], is_loud)
    is_event = is_loud & (loud_counts >= quorums)
    is_event &= loud_counts >= MIN_EVENT_SHARE * count_distinct(observations["device"], is_inlier)
    is_direct = (slots.device_counts >= quorums) | (admitted.layers == STATION_LAYER)
    event_slots = SLOTS_PER_HOUR / count_distinct(slots.slot_indices, is_inlier)
    measured_slots = slots.shares * np.where(is_direct, 1.0, is_event * event_slots)
    return measured_slots, count_distinct(observations["spot"] >> BIN_SHIFT, measured_slots > 0)
