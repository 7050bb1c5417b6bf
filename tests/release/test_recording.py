"""The recording of release 0.1.0 replays completely, and a recorder can resume it."""

import asyncio
import gzip
import json
import shutil

from stream_processor.batch.replay import replay_batches
from stream_processor.formats import ReadOptions, read_batches
from stream_processor.pipeline.archive.recorder import POSITION_FILE_NAME, record_log
from stream_processor.settings import Settings
from tests.release.stored_data import (
    FIXTURE_DIRECTORY,
    MANIFEST,
    assert_contains,
    assert_results_of_release,
    assert_same_alerts,
    read_expected_results,
)
from tests.support.pipeline_harness import make_sample_table, wait_until

RECORDING_DIRECTORY = FIXTURE_DIRECTORY / "recording"


def read_records(directory):
    paths = sorted(directory.glob("*.jsonl.gz"))
    return [line for path in paths for line in gzip.decompress(path.read_bytes()).splitlines()]


def test_replay_gives_the_results_of_the_release():
    settings = Settings(**MANIFEST["settings"])
    results = replay_batches(
        read_batches([RECORDING_DIRECTORY], ReadOptions(timezone=settings.timezone)), settings
    )

    expected = read_expected_results("recording")
    assert_same_alerts(results.alerts, expected.alerts)
    assert_results_of_release(results, expected, min_same_trip_share=0)
    assert_contains(results.summary, MANIFEST["recording_summary"])


async def test_resumed_recorder_appends_only_new_records(dump_harness, tmp_path):
    directory = shutil.copytree(RECORDING_DIRECTORY, tmp_path / "recording")
    new_times = [0, 60, 120]
    await dump_harness.append(
        make_sample_table([{"device": "new", "time": time, "noise_db": 50.0} for time in new_times])
    )
    (bounds,) = await dump_harness.log.get_bounds()
    stop = asyncio.Event()
    recorder = asyncio.create_task(record_log(dump_harness.log, directory, "hubbub", stop))

    async def is_finished():
        position = json.loads((directory / POSITION_FILE_NAME).read_text())
        return recorder.done() or position["offsets"]["0"] == bounds.end

    await wait_until(is_finished)
    stop.set()
    assert await recorder == len(new_times)
    old_records, records = read_records(RECORDING_DIRECTORY), read_records(directory)
    assert len(old_records) == MANIFEST["recorded_count"]
    assert records[: len(old_records)] == old_records
    assert [json.loads(line)["device"] for line in records[len(old_records) :]] == ["new"] * 3
