"""A namespace without a `timezone` takes that of its first positions."""

import json

import pytest

from stream_processor.ingest.validation import validate_message
from stream_processor.settings import Settings
from tests.support.pipeline_harness import START_MS, PipelineHarness, make_sample_table

TOKYO, PARIS = {"lat": 35.7, "lon": 139.6}, {"lat": 48.85, "lon": 2.35}


def make_stay(device, position):
    return make_sample_table([{"device": device, "time": 300 * n, **position} for n in range(1, 6)])


async def test_the_first_positions_fix_the_zone():
    harness = PipelineHarness()
    async with harness.run_crowd_stage():
        await harness.send(make_sample_table([{"device": "ana", "time": 0, "noise_db": 50.0}]))
        await harness.send(make_stay("ana", TOKYO))
        harness.restart_device_stage()
        await harness.send(make_stay("ben", PARIS))
        await harness.wait_until_caught_up()
    stays = (await harness.query_results()).stays
    assert [start.isoformat() for start in stays["start"]] == ["2026-03-02T09:05:00+09:00"] * 2
    assert (await harness.log.read_config()).timezone == "Asia/Tokyo"
    assert (await harness.read_counters())["accepted"] == 11


@pytest.mark.parametrize("source", ["first start", "later start"])
async def test_a_given_zone_is_kept(source):
    harness = PipelineHarness(Settings(timezone="UTC") if source == "first start" else None)
    await harness.run_step()
    harness.settings = Settings(timezone="UTC") if source == "later start" else Settings()
    harness.restart_device_stage()
    await harness.send(make_stay("ana", TOKYO))
    assert (await harness.log.read_config()).timezone == "UTC"


@pytest.mark.parametrize(
    ("settings", "expected_offset_s"), [(Settings(), 0), (Settings(timezone="UTC"), 9 * 3600)]
)
def test_before_the_zone_is_fixed_a_time_without_an_offset_is_local(settings, expected_offset_s):
    samples = [7, {"time": "x", "lat": 1e400, "lon": 0}, {"time": "2026-03-02T09:00:00", **TOKYO}]
    result = validate_message("ana", json.dumps(samples).encode(), START_MS, settings)
    assert result.ack.stored == [START_MS / 1000 + expected_offset_s]
