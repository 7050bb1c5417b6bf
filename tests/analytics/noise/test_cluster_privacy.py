"""Clusters change by whole groups of devices, and do not show residences."""

from itertools import pairwise

import h3
import numpy as np
import pytest

from stream_processor.analytics import noise
from stream_processor.analytics.noise.clusters import blur_finalized_clusters
from stream_processor.analytics.noise.release import get_reading_margins, release_readings
from stream_processor.analytics.poi.residential import find_residences
from stream_processor.model.time_range import TimeRange
from stream_processor.settings import Settings
from tests.analytics.noise.factories import (
    ALL_TIME,
    DEFAULT_SETTINGS,
    MIDNIGHT_MS,
    NO_THRESHOLD_SETTINGS,
    ORIGIN,
    compute_cluster_table,
    draw_complex_normal,
    fit_calibrations,
    make_biased_fleet,
    make_readings,
)
from tests.analytics.poi.factories import make_stays

HOUSE_M = 100


def make_crowd(seed, slot_count=3):
    """Return readings in order of time: 9 devices at each of two sites, and 3 that pass both."""
    rng = np.random.default_rng(seed)
    parts = []
    for device in range(21):
        slots = rng.uniform(0, slot_count, rng.integers(2, 4 * slot_count))
        sites_m = 200 * (device % 2) if device < 18 else 200 * (slots * 2 // 1 % 2)
        positions_m = sites_m + 4 * draw_complex_normal(rng, len(slots))
        levels_db = rng.normal(60, 2, (len(slots), 1))
        parts.append(make_readings(levels_db, slots, positions_m[:, None], first_device=device))
    return np.sort(np.concatenate(parts), order="time")


def list_changes(readings, settings):
    """Yield the readings that arrived between successive states of each window at each site."""
    previous, first_rows = {}, {}
    sites = readings["lon_e7"] > readings["lon_e7"].mean()
    for count in range(1, len(readings) + 1):
        clusters = noise.find_clusters(readings[:count], *ALL_TIME, noise.NO_CALIBRATIONS, settings)
        current = {
            (cluster["start"], cluster["lon"] * 1e7 > readings["lon_e7"].mean()): cluster.tobytes()
            for cluster in clusters
        }
        for key in current.keys() | previous.keys():
            if current.get(key) != previous.get(key):
                rows = slice(first_rows.get(key, 0), count)
                yield readings[rows][sites[rows] == key[1]]
                first_rows[key] = count
        previous = current


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("step_s", [300, 100])
def test_a_cluster_changes_only_after_enough_devices(seed, step_s):
    changes = list(list_changes(make_crowd(seed), Settings(noise={"step_s": step_s})))
    assert len(changes) > 12
    assert min(len(set(readings["device"])) for readings in changes) >= 5


def test_without_a_threshold_a_cluster_changes_with_each_reading():
    changes = list_changes(make_crowd(0, slot_count=1), NO_THRESHOLD_SETTINGS)
    assert np.median([len(readings) for readings in changes]) == 1


@pytest.mark.parametrize("device", [1, 9], ids=["second sample", "sixth device"])
def test_one_more_sample_changes_nothing(device):
    readings = make_readings([60] * 5, range(3))
    sample = make_readings([67], 2.5, first_device=device)
    assert compute_cluster_table(np.concatenate([readings, sample])).equals(
        compute_cluster_table(readings)
    )


def test_overlapping_windows_differ_by_whole_groups():
    early = make_readings([67], 0.1, first_device=9)
    readings = np.concatenate([early, make_readings([60] * 9, 1.1, first_device=10)])
    table = compute_cluster_table(readings, Settings(noise={"window_s": 600}))
    assert table.select("devices", "level_db").rows() == [(10, 60.7)] * 2


def test_a_release_is_never_withdrawn():
    readings = make_crowd(3, slot_count=6)
    releases = [
        set(release_readings(readings[:count], DEFAULT_SETTINGS)[0][["device", "time"]].tolist())
        for count in range(len(readings) + 1)
    ]
    assert len(releases[-1]) > 0.7 * len(readings)
    for earlier, later in pairwise(releases):
        assert earlier <= later
        assert earlier == later or len({device for device, _ in later - earlier}) >= 5


def test_a_group_waits_for_the_devices_of_the_previous_window():
    readings = make_readings([60] * 8, range(4))
    assert compute_cluster_table(readings)["devices"].to_list() == [5, 8, 8, 8]
    assert compute_cluster_table(readings[:-1])["devices"].to_list() == [5, 8, 8]
    elsewhere = make_readings([60], 4, 5000, first_device=20)
    assert compute_cluster_table(np.concatenate([readings[:-1], elsewhere]))["devices"][-1] == 7


@pytest.mark.parametrize(("window_s", "step_s"), [(300, 300), (420, 420), (600, 180), (200, 500)])
def test_a_window_needs_only_its_reading_range(window_s, step_s):
    readings, settings = make_crowd(4, 12), Settings(noise={"window_s": window_s, "step_s": step_s})
    parts = []
    for start_ms in range(MIDNIGHT_MS - 900_000, MIDNIGHT_MS + 3_600_000, 250_000):
        times = get_reading_margins(settings).get_reading_range(
            TimeRange(start_ms, start_ms + 250_000)
        )
        block = readings[times.contains_time(readings["time"])]
        parts.append(
            noise.find_clusters(
                block, start_ms, start_ms + 250_000, noise.NO_CALIBRATIONS, settings
            )
        )
    expected = noise.find_clusters(readings, *ALL_TIME, noise.NO_CALIBRATIONS, settings)
    assert len(expected)
    assert np.concatenate(parts).tobytes() == expected.tobytes()


def test_a_recalibration_does_not_show_the_level_of_its_device():
    calibrations = fit_calibrations(make_biased_fleet(0)[0])[:5]
    calibrations["offset_db"] = [3, 0, 0, 0, 0]
    levels_db = [57, 64, 60, 58, 61]
    first, second = (
        compute_cluster_table(make_readings(np.roll(levels_db, shift)), calibrations=calibrations)
        for shift in (0, -1)
    )
    assert first["calibrated_db"].item() == 60.6
    assert first.equals(second)


def find_house_clusters(stays):
    readings = make_readings([50] * 5, range(3), HOUSE_M)
    residences = find_residences(stays, "UTC")
    return noise.find_clusters(
        readings, *ALL_TIME, noise.NO_CALIBRATIONS, DEFAULT_SETTINGS, residences
    )


def make_house_stays(devices, **fields):
    return make_stays(devices, HOUSE_M, origin=ORIGIN, **fields)


@pytest.mark.parametrize(
    ("devices", "hours", "is_blurred"),
    [
        (range(1, 6), 1.5, False),
        (range(1, 6), 2.5, True),
        ([1], 2.5, False),
        ([1], 8, True),
        ([9], 8, False),
    ],
    ids=["short stay", "long stay", "one long stay", "one resident", "a resident who is absent"],
)
def test_clusters_at_a_possible_residence_are_blurred(devices, hours, is_blurred):
    clusters = find_house_clusters(make_house_stays(devices, hour=8, hours=hours, open=True))
    assert clusters["is_blurred"].tolist() == [is_blurred] * 3
    assert np.allclose([clusters["lat"][0], clusters["lon"][0]], ORIGIN, 0, 1e-6) == is_blurred


def test_a_long_stay_away_from_a_known_residence_is_not_blurred():
    nights = make_stays(range(1, 6), 2000, hour=-16, hours=22, origin=ORIGIN)
    stays = np.concatenate([nights, make_house_stays(range(1, 6), hours=6, open=True)])
    assert not find_house_clusters(stays)["is_blurred"].any()


@pytest.mark.parametrize(("resident_count", "is_blurred"), [(2, False), (3, True)])
def test_finalized_clusters_are_blurred_where_enough_devices_reside(resident_count, is_blurred):
    clusters = find_house_clusters(make_house_stays([]))
    residences = find_residences(make_house_stays(range(resident_count), hours=20), "UTC")
    (cluster, *_) = blur_finalized_clusters(clusters, residences)
    center = h3.cell_to_latlng(h3.latlng_to_cell(cluster["lat"], cluster["lon"], 9))
    assert cluster["is_blurred"] == ((cluster["lat"], cluster["lon"]) == center) == is_blurred
