"""Indoor samples, from a message to the `zones` view."""

import io
import json
import zipfile

import polars as pl
import pytest

from stream_processor.formats.floor_plan import parse_plan
from stream_processor.ingest import validate_message
from stream_processor.model.log_records import encode_log_record
from stream_processor.pipeline.device.decoding import decode_log_records
from stream_processor.services.device_export import export_device
from stream_processor.services.floor_plans import set_floor_plan
from stream_processor.services.known_devices import find_known_devices
from stream_processor.settings import Settings
from stream_processor.storage.history.tables import INDOOR_SAMPLES, SAMPLES
from stream_processor.storage.history_reader import open_history
from tests.support.indoor import make_plan, make_walk, read_live_zones, send_samples
from tests.support.pipeline_harness import START_MS, PipelineHarness

SAMPLE = {"time": START_MS / 1000, "site": "hall", "x_m": 1, "y_m": 2.5}


def create_harness(min_devices):
    harness = PipelineHarness(Settings(privacy={"min_devices": min_devices}))
    harness.clock.now_ms += 3_600_000
    return harness


async def read_counts(harness, elapsed_s=7, site="hall"):
    """Advance the clock, and return each zone's presence, entries, exits and total flow."""
    harness.clock.now_ms += 1000 * elapsed_s
    await harness.wait_until_caught_up()
    return {
        zone["zone"]: (zone["present"], zone["entered"], zone["left"], sum(zone["flows"].values()))
        for zone in (await read_live_zones(harness.store, site)).values()
    }


async def restart_and_read_counts(harness, elapsed_s=7):
    harness.clock.now_ms += 1000 * elapsed_s
    async with harness.run_crowd_stage():
        return await read_counts(harness, 0)


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"site": None}, "invalid_site"),
        ({"site": "a" * 65}, "invalid_site"),
        ({"site": "a\n"}, "invalid_site"),
        ({"x_m": 1e9}, "invalid_x_m"),
        ({"y_m": None}, "invalid_y_m"),
        ({"floor": ""}, "invalid_floor"),
        ({"lon": 2.0}, "incomplete_position"),
    ],
)
def test_the_bridge_and_the_device_stage_reject_with_the_same_code(fields, code):
    samples = [SAMPLE | fields, SAMPLE | {"floor": -1}]
    ack = validate_message("ana", json.dumps(samples).encode(), START_MS, Settings()).ack
    assert ([rejection.code for rejection in ack.refused], len(ack.stored)) == ([code], 1)
    records = [encode_log_record("sample", "ana", START_MS, sample)[1] for sample in samples]
    decoded = decode_log_records([*records, b"{"])
    assert [rejected.code for rejected in decoded.rejected] == [code, "invalid_log_record"]
    assert decoded.samples["floor"].to_list() == ["-1"]


async def test_the_first_of_duplicates_is_stored_and_counted_once():
    harness = create_harness(1)
    measured = SAMPLE | {"time": SAMPLE["time"] + 1, "light_lux": 200, "floor": 2.0}
    outdoor = SAMPLE | {"time": SAMPLE["time"] + 2, "lat": 48.85, "lon": 2.35}
    await send_samples(harness, ["ana"], [SAMPLE, SAMPLE | {"x_m": 7}, measured, outdoor])
    await restart_and_read_counts(harness)
    harness.restart_device_stage()
    await send_samples(harness, ["ana"], [SAMPLE | {"x_m": 8}, measured])
    counters, view = await harness.read_counters(), await open_history(harness.store)
    assert (counters["accepted"], counters["duplicates"]) == (3, 3)
    assert len(view.read_rows(SAMPLES)) == 2
    archive = zipfile.ZipFile(io.BytesIO(await export_device(harness.store, Settings(), "ana")))
    exported = pl.read_csv(archive.read("indoor_samples.csv"))
    assert exported["site", "x_m", "floor"].rows() == [("hall", 1, None), ("hall", 1, 2)]


async def test_counts_grow_by_whole_groups_and_presence_ends_with_the_clock():
    harness = create_harness(3)
    walk = make_walk(harness.clock.now_ms)
    await send_samples(harness, "ab", walk)
    assert await restart_and_read_counts(harness) == {}
    await send_samples(harness, "cde", walk)
    expected = {"x0y0": (None, None, 3, 3), "x1y0": (3, 3, None, 0)}
    harness.clock.now_ms += 4000
    assert await restart_and_read_counts(harness, 0) == expected
    await send_samples(harness, "f", walk)
    expected = {"x0y0": (None, None, 6, 6), "x1y0": (None, 6, None, 0)}
    assert await restart_and_read_counts(harness) == expected


async def test_late_samples_and_a_new_plan_are_counted_by_a_running_job():
    harness = create_harness(1)
    walk = make_walk(harness.clock.now_ms)
    await send_samples(harness, "a", walk[12:])
    harness.clock.now_ms += 7000
    async with harness.run_crowd_stage():
        assert await read_counts(harness, 0) == {"x1y0": (1, 0, 0, 0)}
        await send_samples(harness, "a", walk)
        assert await read_counts(harness, 0) == {"x0y0": (0, 0, 1, 1), "x1y0": (1, 1, 0, 0)}
        plan = parse_plan(json.dumps(make_plan("west", "east", "empty")).encode(), "", None, "")
        await set_floor_plan(harness.store, "hall", plan)
        expected = {"west": (0, 0, 1, 1), "east": (1, 1, 0, 0), "empty": (0, 0, 0, 0)}
        assert await read_counts(harness, 0) == expected


async def test_restoration_erasure_and_retention_reach_indoor_samples():
    harness = create_harness(1)
    walk = make_walk(harness.clock.now_ms + 60_000)  # from clocks that are ahead
    await send_samples(harness, "ab", walk)
    plan = parse_plan(json.dumps(make_plan("west", "east")).encode(), "", None, "")
    await set_floor_plan(harness.store, "hall", plan)
    expected = {"west": (0, 0, 2, 2), "east": (0, 2, 0, 0)}
    assert await restart_and_read_counts(harness, 20) == expected

    await harness.store.delete_all()
    harness.restart_device_stage()
    await harness.drain_log()
    assert await find_known_devices(harness.store, harness.log, "az") == {"a"}
    async with harness.run_crowd_stage():
        assert await read_counts(harness, 0) == expected
        await harness.send_command("erasure", "a")
        harness.clock.now_ms += 1
        await send_samples(harness, "a", walk)
        assert await read_counts(harness, 0) == {"west": (0, 0, 1, 1), "east": (0, 1, 0, 0)}
        assert len((await open_history(harness.store)).read_rows(INDOOR_SAMPLES)) == len(walk)
        await harness.advance_days(100)
        assert await read_counts(harness, 0) == {"west": (0, 0, 0, 0), "east": (0, 0, 0, 0)}
    assert "indoor_samples" not in harness.list_stored_tables()
