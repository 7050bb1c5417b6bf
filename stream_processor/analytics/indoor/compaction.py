"""Track compaction, which drops redundant records, and interpolation, which fills long steps."""

from dataclasses import replace

import numpy as np

from stream_processor.analytics.indoor.records import ExtendedDistance, IndexArray, IndoorRecords
from stream_processor.analytics.indoor.tracks import find_run_bounds, is_same_track_and_floor

INTERPOLATION_STEP_M = 1.2
MIN_INTERPOLATED_LENGTH_M = 2.5
MAX_SUBSTEPS = 200
# Over a longer time, people do not walk in a straight line.
MAX_INTERPOLATED_DURATION_S = 90.0


def compact_tracks(tracks: IndoorRecords, distance: ExtendedDistance) -> IndoorRecords:
    """Keep each track's endpoints, and records between them at equal extended distances up to 1.

    The weight of a retained record is the sum of the weights up to the next retained record.
    """
    is_linked = is_same_track_and_floor(tracks)
    bounds = find_run_bounds(is_linked)
    sizes, ends = np.diff(bounds), bounds[1:] - 1
    cumulative_distance = np.r_[
        0, np.cumsum(np.where(is_linked, distance(tracks[:-1], tracks[1:]), 0))
    ]
    cumulative_distance -= np.repeat(cumulative_distance[bounds[:-1]], sizes)
    spacing = np.maximum(cumulative_distance[ends], 1) / np.ceil(
        np.maximum(cumulative_distance[ends], 1)
    )
    is_retained = np.r_[True, np.diff(cumulative_distance // np.repeat(spacing, sizes)) != 0]
    is_retained[bounds[:-1]] = is_retained[ends] = True
    rows = np.flatnonzero(is_retained)
    return replace(tracks[rows], weight=np.add.reduceat(tracks.weight, rows))


def interpolate_tracks(tracks: IndoorRecords) -> IndoorRecords:
    """Subdivide long steps linearly, so that every zone on the line has a record.

    The inserted records have a weight of 0.
    """
    step_m = np.diff(tracks.location_m, axis=0, append=tracks.location_m[-1:])
    length_m = np.linalg.norm(step_m, axis=1)
    is_long = np.r_[is_same_track_and_floor(tracks), False] & (length_m > MIN_INTERPOLATED_LENGTH_M)
    step_s = np.diff(tracks.time_s, append=0)
    is_long &= step_s <= MAX_INTERPOLATED_DURATION_S
    substep_counts: IndexArray = np.where(
        is_long, np.minimum(length_m / INTERPOLATION_STEP_M, MAX_SUBSTEPS), 1
    ).astype(int)
    rows = np.repeat(np.arange(len(tracks)), substep_counts)
    fraction = (
        np.arange(len(rows)) - (np.cumsum(substep_counts) - substep_counts)[rows]
    ) / substep_counts[rows]
    repeated = tracks[rows]
    return replace(
        repeated,
        location_m=repeated.location_m + fraction[:, None] * step_m[rows],
        time_s=repeated.time_s + fraction * step_s[rows],
        weight=repeated.weight * (fraction == 0),
    )
