"""Recordings of the log, and their replay."""

import asyncio
import signal
import subprocess
import sys

import pytest

from edge_agent.errors import HubbubError
from stream_processor.app.connections import open_log
from stream_processor.batch.playback import Playback
from stream_processor.batch.replay import replay_batches
from stream_processor.formats import ReadOptions, read_batches
from stream_processor.messaging.memory_log import MemoryLog
from stream_processor.model.commands import ErasureCommand
from stream_processor.model.log_records import encode_log_record
from stream_processor.model.time_range import ALL_TIME
from stream_processor.pipeline.archive.recorder import (
    POSITION_FILE_NAME,
    RecorderPosition,
    record_log,
)
from stream_processor.settings import Settings
from tests.support.files import read_combined_batch
from tests.support.pipeline_harness import (
    START_MS,
    PipelineHarness,
    assert_same_results,
    make_sample_table,
    simulate_samples,
)

START_S = 1710410400


def make_entries(seconds):
    return [
        encode_log_record("sample", f"00{n % 3}", 1, {"time": START_S + n, "noise_db": 50})
        for n in seconds
    ]


def read_recorded_seconds(directory):
    return sorted(
        time.timestamp() - START_S for time in read_combined_batch(directory).samples["time"]
    )


async def wait_until_recorded(directory, offset):
    position_path = directory / POSITION_FILE_NAME
    async with asyncio.timeout(30):
        while True:
            if position_path.exists():
                position = RecorderPosition.model_validate_json(position_path.read_bytes())
                if sum(position.offsets.values()) == offset:
                    return position
            await asyncio.sleep(0.01)


async def test_files_rotate_and_hold_samples_and_commands(tmp_path):
    log, stop = MemoryLog(partitions=2), asyncio.Event()
    recorder = asyncio.create_task(record_log(log, tmp_path, "town", stop, max_file_bytes=1))
    await log.append(make_entries(range(5)))
    await wait_until_recorded(tmp_path, 5)
    await log.append([*make_entries(range(5, 9)), encode_log_record("erasure", "001", 7, {})])
    await wait_until_recorded(tmp_path, 10)
    with pytest.raises(HubbubError, match="another recorder"):
        await record_log(log, tmp_path, "town", stop)
    stop.set()
    assert await recorder == 10
    assert [path.suffixes for path in tmp_path.glob("0*")] == [[".jsonl", ".gz"]] * 2
    assert read_recorded_seconds(tmp_path) == list(range(9))
    assert read_combined_batch(tmp_path).commands == [ErasureCommand(device="001", received_ms=7)]
    with pytest.raises(HubbubError, match="another namespace"):
        await record_log(log, tmp_path, "village", stop)


async def test_a_live_run_recorded_and_replayed_gives_the_same_results(tmp_path):
    harness, samples, stop = (
        PipelineHarness(Settings(timezone="UTC"), partitions=3),
        simulate_samples(4, 1.2),
        asyncio.Event(),
    )
    await harness.append(samples.sample(fraction=1, shuffle=True, seed=1))
    first, second = samples["device"].unique().sort()[:2]
    commands = [
        encode_log_record(
            "correction",
            first,
            harness.clock.now_ms,
            {"time": START_MS / 1000 + 7200, "indoor": False},
        ),
        encode_log_record("erasure", second, harness.clock.now_ms, {}),
    ]
    await harness.log.append(commands)
    recorder = asyncio.create_task(record_log(harness.log, tmp_path, "town", stop))
    await wait_until_recorded(tmp_path, len(samples) + len(commands))
    stop.set()
    await recorder
    await harness.drain_log()
    replayed = replay_batches(read_batches([tmp_path], ReadOptions()), harness.settings)
    assert replayed.stays["corrected"].any()
    assert second not in replayed.stays["device"]
    assert_same_results(await harness.query_caught_up_results(), replayed)


async def test_a_recorder_reads_a_replaced_log_from_its_start(tmp_path, caplog):
    for seconds in (range(3), range(3, 9)):
        log, stop = MemoryLog(), asyncio.Event()
        await log.append(make_entries(seconds))
        recorder = asyncio.create_task(record_log(log, tmp_path, "town", stop))
        await wait_until_recorded(tmp_path, len(seconds))
        stop.set()
        await recorder
    assert read_recorded_seconds(tmp_path) == list(range(9))
    assert "The recording is incomplete" in caplog.text


async def test_a_killed_recorder_loses_nothing_and_repeats_nothing(tmp_path, redis):
    command = [sys.executable, "-m", "hubbub", "record", "--out", tmp_path, "--redis", redis.url]

    async def run_recorder_until(offset, signal_number):
        recorder = await asyncio.create_subprocess_exec(
            *command, "--set", "namespace=recorded", stdout=subprocess.DEVNULL
        )
        try:
            position = await wait_until_recorded(tmp_path, offset)
        finally:
            recorder.send_signal(signal_number)
            await recorder.wait()
        return position, recorder.returncode

    async with open_log(Settings(redis=redis.url, namespace="recorded")) as log:
        await log.append(make_entries(range(5)))
        position, _ = await run_recorder_until(1, signal.SIGKILL)
        # As if the kill had come in the middle of the next write.
        await log.append(later := make_entries(range(5, 9)))
        open_file = tmp_path / position.open_file
        open_file.write_bytes(open_file.read_bytes() + later[0][1] + b"\n" + later[1][1][:20])
        assert read_recorded_seconds(tmp_path) == list(range(6))
        _, status = await run_recorder_until(2, signal.SIGTERM)
    assert status == 0
    assert not list(tmp_path.glob("*.jsonl"))
    assert read_recorded_seconds(tmp_path) == list(range(9))
    assert read_combined_batch(tmp_path).rejected.is_empty()


@pytest.mark.parametrize("separator", [",", " , "], ids=["wire form", "other JSON"])
async def test_replay_and_playback_erase_the_samples_of_a_clock_that_ran_ahead(tmp_path, separator):
    harness = PipelineHarness(Settings(timezone="UTC"))
    now_s = (harness.clock.now_ms - START_MS) / 1000

    def make_stay(start_s):
        rows = [
            {"device": "a", "time": start_s + 300 * n, "lat": 48.85, "lon": 2.35} for n in range(6)
        ]
        return make_sample_table(rows)

    await harness.append(make_stay(now_s + 3600))
    harness.clock.now_ms += 1000
    await harness.log.append([encode_log_record("erasure", "a", harness.clock.now_ms, {})])
    harness.clock.now_ms += 1000
    await harness.append(make_stay(now_s + 3600))  # resent
    await harness.append(make_stay(now_s + 7200))
    lines = [record.decode().replace(",", separator) + "\n" for record in harness.log.records[0]]
    (tmp_path / "1.jsonl").write_text("".join(lines[:6]))
    (tmp_path / "2.jsonl").write_text("".join(lines[6:]))
    await harness.drain_log()

    batches = list(read_batches([tmp_path], ReadOptions()))
    results = replay_batches(batches, harness.settings)
    assert results.stays["samples"].to_list() == [6]
    assert_same_results(await harness.query_results(), results)
    assert len(Playback.from_batches(batches, ALL_TIME, None).samples) == 6
