"""The zone operator, fed a few seconds of samples at a time."""

import pickle

import polars as pl
import pytest
import shapely

from stream_processor.analytics.indoor import live_counts
from stream_processor.analytics.indoor.zones import Zone
from stream_processor.analytics.operators import zones
from stream_processor.analytics.operators.zones import IndoorSamplesAdded, PlanChanged, ZoneOperator
from stream_processor.model.indoor import INDOOR_SAMPLE_COLUMNS
from stream_processor.settings import Settings
from tests.analytics.indoor.factories import (
    HALL_ZONES,
    add_position_error,
    make_crossing_tracks,
    make_stationary_tracks,
    make_track,
)


def stream_samples(rows, plan=(), step_s=4):
    """Return the final counts of each site. The operator is pickled after every step."""
    samples = rows.with_columns(
        pl.col("device").hash(),
        pl.col("time").dt.epoch("ms"),
        received=pl.col("time").dt.epoch("ms"),
        site=pl.col("site") if "site" in rows.columns else pl.lit("hall"),
    ).select(INDOOR_SAMPLE_COLUMNS.names())
    operator, results = ZoneOperator(Settings(privacy={"min_devices": 1})), {}
    operator.apply([PlanChanged("hall", plan)])
    for start_ms in range(samples["time"].min(), samples["time"].max() + 10_000, step_s * 1000):
        now_ms = start_ms + step_s * 1000
        batch = samples.filter(pl.col("time").is_between(start_ms, now_ms, "left"))
        operator.apply([IndoorSamplesAdded(batch, now_ms)])
        results |= operator.compute()
        operator = pickle.loads(pickle.dumps(operator))
    return {site: counts for site, counts in results.items() if counts}


def get_flows(counts):
    return {(key, to): count for key, zone in counts.items() for to, count in zone.flows.items()}


def test_people_who_stand_near_a_border_add_few_crossings():
    rows = add_position_error(make_crossing_tracks(30) + make_stationary_tracks(20))
    rows = rows.filter(pl.col("time") < pl.col("time").min() + pl.duration(seconds=200))
    unsmoothed_count = rows.select((pl.col("x_m") > 20).cast(int).diff().over("device").abs().sum())
    assert unsmoothed_count.item() > 150
    flows = get_flows(stream_samples(rows, HALL_ZONES)["hall"])
    assert sum(flows.values()) == pytest.approx(30, abs=4)


def test_a_flow_continues_across_steps_outside_all_zones_and_between_floors():
    plan = [
        Zone("a/b", None, shapely.box(0, 0, 10, 10)),
        Zone("far", None, shapely.box(40, 0, 50, 10)),
    ]
    rows = pl.concat(
        [
            make_track("ana", [(0, 5, 5), (40, 45, 5)], floor="0"),
            make_track("ana", [(41, 45, 5), (60, 45, 5)], floor="1"),
        ]
    )
    counts = stream_samples(rows, plan)["hall"]
    assert get_flows(counts) == {("hall/0/a%2Fb", "hall/0/far"): 1, ("hall/0/far", "hall/1/far"): 1}
    assert (counts["hall/0/far"].entered, counts["hall/0/far"].left) == (1, 1)
    assert [key for key, zone in counts.items() if zone.present] == ["hall/1/far"]


def test_one_device_cannot_displace_busier_sites_floors_or_zones(monkeypatch):
    monkeypatch.setattr(zones, "MAX_SITES", 3)
    monkeypatch.setattr(live_counts, "MAX_FLOORS", 2)
    monkeypatch.setattr(live_counts, "MAX_ZONES", 6)
    index = pl.int_range(pl.len())
    tracks = [
        make_track("sites", [(0, 0, 0), (9, 0, 0)]).with_columns(site=index.cast(str)),
        make_track("floors", [(0, 0, 0), (9, 0, 0)]).with_columns(floor=index.cast(str)),
        make_track("zones", [(0, 0, 50), (40, 150, 50)]),
        *make_crossing_tracks(5),
    ]
    rows = pl.concat(tracks, how="diagonal").with_columns(pl.col("site").fill_null("hall"))
    sites = stream_samples(rows, step_s=10)
    assert (len(sites), len(sites["hall"])) == (3, 6)
    assert len({counts.zone.floor for counts in sites["hall"].values()}) <= 2
    assert get_flows(sites["hall"])["hall//x1y1", "hall//x2y1"] == 5
