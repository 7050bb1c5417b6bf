"""Builds the public rows of POIs from their visits, and applies the privacy rules."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from stream_processor.analytics.contribution_groups import INCOMPLETE, number_sorted_groups
from stream_processor.analytics.poi.categories import select_category
from stream_processor.analytics.poi.geometry import compute_geometry
from stream_processor.analytics.poi.ordering import order_visits
from stream_processor.analytics.poi.profiles import GroupArray, compute_groups, summarize_groups
from stream_processor.analytics.poi.visits import VisitArray
from stream_processor.model.arrays import FloatArray, IntArray
from stream_processor.settings import Settings


class PoiRow(NamedTuple):
    cluster_id: int
    columns: dict[str, Any]
    groups: GroupArray  # for period queries


class _Members(NamedTuple):
    """Visits sorted by cluster, with one number for each pair of a cluster and a device."""

    slots: IntArray
    cluster_ids: IntArray
    device_numbers: IntArray

    def select_rows(self, rows: Any) -> _Members:
        return _Members(*(column[rows] for column in self))


class _WeightedVisits(NamedTuple):
    slots: IntArray
    device_indices: IntArray
    weights: FloatArray


def build_poi_rows(
    visits: VisitArray,
    labels: Mapping[int, str],
    slots: IntArray,
    cluster_ids: IntArray,
    settings: Settings,
) -> Iterator[PoiRow]:
    """Yield a row for each cluster that may be public.

    Args:
        visits: The store's visits.
        labels: The label of each check-in's slot.
        slots: The counted visits of the clusters, and the residential stays in or near them.
        cluster_ids: The cluster of each of `slots`.
        settings: The POI parameters and the privacy threshold.
    """
    min_devices = settings.privacy.min_devices
    # The published method uses every visit, and a threshold of 1 leaves nothing to hide.
    is_grouped = settings.pois.preset == "field" and min_devices > 1
    members = _select_public_members(visits, slots, cluster_ids, settings)
    ungrouped = {} if is_grouped else _split_by_cluster(members, members.cluster_ids)
    members = members.select_rows(
        order_visits(visits, members.slots, members.cluster_ids, settings)
    )
    group_numbers = number_sorted_groups(members.cluster_ids, members.device_numbers, min_devices)
    is_complete = group_numbers != INCOMPLETE
    grouped = _split_by_cluster(members.select_rows(is_complete), group_numbers[is_complete])

    for cluster_id, published in grouped.items():
        all_groups = groups = compute_groups(visits, *published, min_devices, True)
        position_slots = label_slots = published.slots
        if not is_grouped:
            published = ungrouped[cluster_id]
            all_groups = compute_groups(visits, *published, min_devices, False)
            position_slots = _snap_slots(visits, published, min_devices)
            label_slots = published.slots
        columns = summarize_groups(all_groups)
        lat, lon, radius_m, outline = compute_geometry(visits, position_slots, published.weights)
        columns |= {"lat": lat, "lon": lon, "radius_m": radius_m, "outline": outline.tolist()}
        columns["category"], columns["category_confidence"] = select_category(
            visits, label_slots, labels, min_devices, is_grouped
        )
        yield PoiRow(cluster_id, columns, groups)


def _select_public_members(
    visits: VisitArray, slots: IntArray, cluster_ids: IntArray, settings: Settings
) -> _Members:
    """Drop residents, and the clusters with too few other devices. Sort by device and start."""
    start_keys = 2 * visits["start"][slots] + visits["is_check_in"][slots]
    order = np.lexsort((start_keys, visits["device"][slots], cluster_ids))
    slots, cluster_ids = slots[order], cluster_ids[order].astype(np.int64)
    is_first = np.ones(len(slots), np.bool_)
    is_first[1:] = (np.diff(visits["device"][slots]) != 0) | (np.diff(cluster_ids) != 0)
    members = _Members(slots, cluster_ids, is_first.cumsum() - 1)

    is_resident = np.bincount(members.device_numbers, visits["is_residential"][slots]) > 0
    resident_counts = np.bincount(cluster_ids[is_first], is_resident)
    guest_counts = np.bincount(cluster_ids[is_first], ~is_resident)
    min_guests = settings.pois.min_samples if settings.pois.preset == "field" else None
    is_public = (guest_counts >= (min_guests or 1)) & (
        resident_counts / (resident_counts + guest_counts).clip(1) < settings.pois.sleeper_share
    )
    return members.select_rows(is_public[cluster_ids] & ~is_resident[members.device_numbers])


def _split_by_cluster(members: _Members, group_numbers: IntArray) -> dict[int, _WeightedVisits]:
    """Return each cluster's visits. The visits of a device in a group share a weight of 1."""
    pair_keys = group_numbers * (members.device_numbers.max(initial=0) + 1) + members.device_numbers
    _, pair_indices, visit_counts = np.unique(pair_keys, return_inverse=True, return_counts=True)
    weights = 1 / visit_counts[pair_indices]
    starts = np.flatnonzero(np.diff(members.cluster_ids, prepend=-1)).tolist()
    return {
        int(members.cluster_ids[first]): _WeightedVisits(
            members.slots[first:end],
            members.device_numbers[first:end] - members.device_numbers[first:end].min(),
            weights[first:end],
        )
        for first, end in zip(starts, [*starts[1:], len(weights)], strict=False)
    }


def _snap_slots(visits: VisitArray, members: _WeightedVisits, min_devices: int) -> IntArray:
    """Replace stays with their check-ins, unless a few check-ins would determine the center."""
    if len(np.unique(members.device_indices[visits["is_check_in"][members.slots]])) < min_devices:
        return members.slots
    anchor_slots = visits["anchor_slot"][members.slots]
    return np.where(anchor_slots, anchor_slots, members.slots)
