"""Rebuilds, backups and erasures on real servers, following the documented steps."""

import asyncio
import contextlib
import zlib
from pathlib import Path

import polars as pl
import pytest

from stream_processor.analytics.device import DAILY_EXPOSURE_DTYPE, DEVICE_STATE_DTYPE
from stream_processor.analytics.noise import CALIBRATION_DTYPE
from stream_processor.model.codecs import decode_records
from stream_processor.model.records import (
    E7,
    READING_DTYPE,
    SAMPLE_DTYPE,
    STAY_DTYPE,
    compute_device_key,
)
from stream_processor.storage import keys
from stream_processor.storage.history.columns import convert_to_records
from stream_processor.storage.history.tables import TABLES
from tests.support.cli import run_hubbub
from tests.support.pipeline_harness import (
    assert_published,
    assert_same_results,
    export_results,
    run_replay,
    simulate_samples,
)
from tests.support.process_harness import ProcessHarness


@pytest.fixture
def samples():
    return simulate_samples(40, 1).sort("time", "device")


async def test_backup_restore_and_reprocess_give_the_results_of_a_replay(tmp_path, samples):
    backup, recording = tmp_path / "city.tar", tmp_path / "samples.parquet"
    samples.write_parquet(recording)

    async def read_stays(*arguments, env=None):
        out = tmp_path / "out"
        await asyncio.to_thread(run_hubbub, *arguments, "--out", out, env=env)
        return (out / "stays.csv").read_text()

    async with ProcessHarness(tmp_path, uses_kafka=False) as harness:
        harness.send_samples(samples)
        await harness.wait_until_caught_up()
        await asyncio.to_thread(run_hubbub, "backup", "--out", backup, env=harness.environment)
        moved = harness.environment | {
            "HUBBUB_REDIS": f"{harness.settings.redis}/1",
            "HUBBUB_DATA_DIRECTORY": str(tmp_path / "moved"),
        }
        await asyncio.to_thread(run_hubbub, "restore", backup, env=moved)
        assert_same_results(
            await export_results(harness.store, harness.settings), run_replay(samples)
        )

        change = "--set", "stays.min_duration_s=3600"
        expected = await read_stays("replay", recording, *change)
        assert await read_stays("export", env=moved) != expected
        assert await read_stays("reprocess", *change, env=moved) == expected
        # The export takes the zone of its dates from the namespace.
        change, period = (*change, "--set", "timezone=Asia/Tokyo"), ("--to", "2026-03-03")
        await asyncio.to_thread(run_hubbub, "reprocess", "--into", "trial", *change, env=moved)
        expected = await read_stays("replay", recording, *change, *period)
        assert (
            await read_stays("export", "--set", "namespace=trial", *period, env=moved) == expected
        )


async def dump_stored_data(store, history_path):
    """Return the files, and every key outside the log, raw and decoded, as one byte string."""
    parts = []
    async for key in store.client.scan_iter():
        if not key.startswith(f"{store.prefix}log:".encode()):
            read_command = {
                b"hash": ("HGETALL", key),
                b"list": ("LRANGE", key, 0, -1),
                b"stream": ("XRANGE", key, "-", "+"),
                b"zset": ("ZRANGE", key, 0, -1),
                b"string": ("GET", key),
            }[await store.client.type(key)]
            parts += [key, *flatten_reply(await store.client.execute_command(*read_command))]
    for path in filter(Path.is_file, history_path.rglob("*")):
        parts.append(path.read_bytes())
        if path.suffix == ".parquet":
            rows, table = pl.read_parquet(path), TABLES.get(path.parts[-3])
            parts.append(rows.select(pl.col(pl.String)).write_csv().encode())
            if table and not table.dtype.hasobject:
                parts.append(convert_to_records(rows, table.dtype).tobytes())
    return b"\n".join(
        [*parts, *(decoded for part in parts for decoded in decode_as_each_dtype(part))]
    )


def decode_as_each_dtype(value):
    """Yield the decompressed bytes of `value` for each record dtype that can decode it."""
    for dtype in (
        SAMPLE_DTYPE,
        READING_DTYPE,
        STAY_DTYPE,
        DEVICE_STATE_DTYPE,
        DAILY_EXPOSURE_DTYPE,
        CALIBRATION_DTYPE,
    ):
        with contextlib.suppress(ValueError, zlib.error):
            yield decode_records([value], dtype).tobytes()


def flatten_reply(reply):
    if isinstance(reply, bytes):
        return [reply]
    items = reply.items() if isinstance(reply, dict) else reply or []
    return [part for item in items for part in flatten_reply(item)]


async def test_erasure_persists_after_a_resend_and_a_rebuild(tmp_path, samples):
    erased_device = samples["device"][0]
    erased_samples, other_samples = (
        samples.filter(device=erased_device),
        samples.filter(pl.col("device") != erased_device),
    )
    fixes = erased_samples.drop_nulls("lat").select(
        (pl.col("lat", "lon") * E7).round().cast(pl.Int32)
    )
    patterns = [erased_device.encode(), compute_device_key(erased_device).to_bytes(8, "little")]
    patterns += [fix.tobytes() for fix in fixes.to_numpy(order="c")]
    expected = run_replay(other_samples)

    async def find_stored_patterns():
        stored = await dump_stored_data(harness.store, tmp_path / "history")
        return [pattern for pattern in patterns if pattern in stored]

    async def assert_erased():
        await harness.wait_until_caught_up()
        assert not await find_stored_patterns()
        assert_same_results(await export_results(harness.store, harness.settings), expected)
        await assert_published(harness.store, expected)

    async with ProcessHarness(tmp_path, uses_kafka=True) as harness:
        harness.send_samples(samples)
        await harness.wait_until_caught_up()
        assert await find_stored_patterns() == patterns

        wrong_log_environment = harness.environment | {"HUBBUB_KAFKA": ""}
        erase_arguments = ("device", "erase", erased_device)
        assert "give --kafka" in await asyncio.to_thread(
            run_hubbub,
            *erase_arguments,
            "--timeout",
            0.5,
            env=wrong_log_environment,
            succeeds=False,
        )
        await asyncio.to_thread(run_hubbub, *erase_arguments, env=harness.environment)
        assert not await find_stored_patterns()

        harness.send_samples(erased_samples)
        await assert_erased()

        await harness.store.client.flushall()
        await harness.wait_until(lambda: harness.store.read_hash(keys.OFFSETS))
        await assert_erased()
