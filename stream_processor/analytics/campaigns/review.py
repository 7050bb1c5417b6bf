"""Pure functions that review workers' submissions, given as frames in `SUBMISSION_SCHEMA`."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import polars as pl
from numpy.typing import NDArray
lazy from scipy.spatial import KDTree

from stream_processor.analytics.campaigns.submissions import get_label_key
from stream_processor.analytics.geo.cartesian import convert_to_cartesian
from stream_processor.analytics.geo.distance import compute_haversine_m
from stream_processor.model.campaigns import Campaign, SubmissionCounts
from stream_processor.model.localtime import DAY_MS, HOUR_MS

REPEAT_RADIUS_M, REPEAT_INTERVAL_MS = 50, HOUR_MS
VOTE_RADIUS_M, MAX_VOTES, MIN_LEADING_VOTES = 35, 50, 2
DEFAULT_VOTE_WEIGHT = 0.5


def compute_area_mask(campaign: Campaign, frame: pl.DataFrame) -> pl.Series:
    """Return whether each row's `lat` and `lon` are inside the campaign's area."""
    return pl.Series(campaign.area.contains(frame["lat"].to_numpy(), frame["lon"].to_numpy()))


def compute_vote_mask(campaign: Campaign, check_ins: pl.DataFrame) -> pl.Series:
    """Return a mask that includes every check-in within `VOTE_RADIUS_M` of the campaign's area."""
    lon, lat = np.array([point for rings in campaign.area.coordinates for point in rings[0]]).T
    vertices_m = _to_cartesian_m(pl.DataFrame({"lat": lat, "lon": lon}))
    radius_m = np.linalg.norm(vertices_m - vertices_m[0], axis=1).max() + VOTE_RADIUS_M
    return pl.Series(np.linalg.norm(_to_cartesian_m(check_ins) - vertices_m[0], axis=1) <= radius_m)


def compute_category_mask(campaign: Campaign, labels: pl.Series) -> pl.Series:
    """Return whether each label is a requested category. With no categories, all labels match."""
    requested = set(map(get_label_key, campaign.categories))
    return pl.Series(
        [not requested or get_label_key(label) in requested for label in labels], dtype=pl.Boolean
    )


def compute_popularity(campaign: Campaign, submissions: pl.DataFrame) -> dict[str, float]:
    """Return each device's POI popularity, a factor of its expected quality (docs/campaigns.md).

    It is (n + 1) / (n + 2) for n days with matching submissions in the campaign's area, and 0.5 for
    a device with none.
    """
    matching = submissions.filter(
        compute_area_mask(campaign, submissions),
        compute_category_mask(campaign, submissions["label"]),
        "complete",
    )
    day_counts = matching.group_by("device").agg((pl.col("time") // DAY_MS).n_unique())
    return defaultdict(
        lambda: 0.5, {device: (n + 1) / (n + 2) for device, n in day_counts.iter_rows()}
    )


def count_submissions(
    campaign: Campaign, workers: list[str], submissions: pl.DataFrame, weights: Mapping[str, float]
) -> dict[str, SubmissionCounts]:
    """Return the submission counts of each of `workers`, by device name.

    Args:
        campaign: Gives the area, the dates and the kind of submission.
        workers: The hired devices.
        submissions: The workers' submissions and, for check-ins, those of all other devices.
        weights: Each device's vote weight, which is its reputation.
    """
    time = pl.col("time")
    worker_rows = submissions.filter(
        pl.col("device").is_in(workers), campaign.get_review_period().contains_time(time)
    ).sort("device", "time")
    failure_filters = {
        "outside_dates": ~campaign.get_period().contains_time(time),
        "outside_area": pl.col("lat").is_not_null()
        & ~pl.lit(compute_area_mask(campaign, worker_rows)),
        "incomplete": ~pl.col("complete"),
    }
    failure = pl.coalesce(
        pl.when(condition).then(pl.lit(name)) for name, condition in failure_filters.items()
    )
    worker_rows = worker_rows.with_columns(verdict=failure.fill_null("valid"))
    verdicts = [worker_rows.select("device", "verdict")]
    if campaign.asks_for == "pois":
        valid = worker_rows.filter(verdict="valid")
        is_repeat = _find_repeats(valid)
        verdicts = [
            worker_rows.filter(pl.col("verdict") != "valid").select("device", "verdict"),
            valid.filter(is_repeat).select("device", verdict=pl.lit("repeated")),
            valid.filter(~is_repeat).select("device", "verdict"),
            _evaluate_agreement(valid.filter(~is_repeat), submissions.filter("complete"), weights),
        ]
    counts: dict[str, dict[str, int]] = {worker: {} for worker in workers}
    for device, verdict, count in pl.concat(verdicts).group_by("device", "verdict").len().rows():
        counts[device][verdict] = count
    return {worker: SubmissionCounts(**worker_counts) for worker, worker_counts in counts.items()}


def _find_repeats(check_ins: pl.DataFrame) -> pl.Series:
    """Mark the check-ins whose device gave the same label nearby within `REPEAT_INTERVAL_MS`.

    `check_ins` must be sorted by time within each device.
    """
    recent: dict[tuple[str, str], list[tuple[int, float, float]]] = defaultdict(list)
    is_repeat = []
    for device, label, time, lat, lon in check_ins["device", "label", "time", "lat", "lon"].rows():
        previous = [
            earlier for earlier in recent[device, label] if time - earlier[0] < REPEAT_INTERVAL_MS
        ]
        is_repeat.append(
            any(
                compute_haversine_m(lat, lon, *position) <= REPEAT_RADIUS_M
                for _, *position in previous
            )
        )
        recent[device, label] = previous if is_repeat[-1] else [*previous, (time, lat, lon)]
    return pl.Series(is_repeat, dtype=pl.Boolean)


def _evaluate_agreement(
    check_ins: pl.DataFrame, votes_cast: pl.DataFrame, weights: Mapping[str, float]
) -> pl.DataFrame:
    """Return a `device` and a `verdict`, agreed or disputed, for each check-in that has one.

    Each other device within `VOTE_RADIUS_M` has one weighted vote. A check-in is agreed if its
    label has at least half the support of the leading label, because that label may belong to an
    adjacent venue. There is no verdict unless a label has `MIN_LEADING_VOTES`.
    """
    # Deduplicate, so that one device's check-ins at a location cannot fill all MAX_VOTES neighbors.
    device_location = pl.struct("device", pl.col("lat", "lon").round(4))
    votes_cast = votes_cast.sort("device", "time").filter(device_location.is_last_distinct())
    _, neighbor_indices = KDTree(_to_cartesian_m(votes_cast)).query(
        _to_cartesian_m(check_ins), MAX_VOTES, distance_upper_bound=VOTE_RADIUS_M
    )
    rows, ranks = np.nonzero(neighbor_indices < len(votes_cast))
    neighbors = votes_cast[neighbor_indices[rows, ranks]].select(
        voter="device", voted_label="label"
    )
    weight = pl.col("voter").replace_strict(
        weights, default=DEFAULT_VOTE_WEIGHT, return_dtype=pl.Float64
    )
    support = pl.col("support")
    return (
        check_ins.with_row_index("row")
        .select(pl.all().gather(rows))
        .hstack(neighbors)
        .filter(pl.col("voter") != pl.col("device"))
        .unique(["row", "voter"], keep="first")
        .group_by("row", "device", "label", "voted_label")
        .agg(support=weight.sum(), votes=pl.len())
        .group_by("row", "device")
        .agg(
            own_support=support.filter(pl.col("voted_label") == pl.col("label")).sum(),
            leading_support=support.filter(pl.col("votes") >= MIN_LEADING_VOTES).max(),
        )
        .drop_nulls("leading_support")
        .select(
            "device",
            verdict=pl.when(2 * pl.col("own_support") >= pl.col("leading_support"))
            .then(pl.lit("agreed"))
            .otherwise(pl.lit("disputed")),
        )
    )


def _to_cartesian_m(frame: pl.DataFrame) -> NDArray[np.float64]:
    return convert_to_cartesian(frame["lat"].to_numpy(), frame["lon"].to_numpy())
