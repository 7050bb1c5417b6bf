"""The Redis directories of release 0.1.0 load without data loss, after any number of restarts."""

import asyncio
import itertools
import json
import socket
import tarfile
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from polars.testing import assert_frame_equal

from deploy.redis_config import create_redis_server
from deploy.redis_recovery.aof import encode_command
from deploy.servers import LOOPBACK, Redis, find_free_port
from edge_agent.errors import HubbubError
from stream_processor.queries.status import is_device_stage_caught_up, read_pipeline_status
from stream_processor.settings import Settings
from stream_processor.storage import keys
from stream_processor.storage.redis import RedisStore
from stream_processor.storage.repositories.campaigns import CampaignRepository
from stream_processor.storage.repositories.credentials import CredentialRepository
from tests.release.stored_data import (
    EXPECTED_DIRECTORY,
    FIXTURE_DIRECTORY,
    assert_cells_of_release,
    assert_device_tables_of_release,
    read_expected_results,
)
from tests.support.pipeline_harness import PipelineHarness

pytestmark = pytest.mark.skipif(not Redis.is_installed(), reason="redis-server is not installed")
MANIFEST = json.loads((EXPECTED_DIRECTORY / "stack" / "manifest.json").read_text())
SECRETS = {"redis": "operator-secret", "public": "public-secret"}
RESTARTED, REWRITTEN = "restarted_twice", "rewritten_then_restarted_twice"
RESTART = [("SELECT", 0)]
UNCALIBRATED_COLUMNS = ["start", "end", "lat", "lon", "devices", "level_db"]


def extract_stack(name, stack_directory):
    with tarfile.open(FIXTURE_DIRECTORY / "stack" / f"{name}.tar.xz") as archive:
        archive.extractall(stack_directory / "redis")
    return stack_directory / "redis"


def get_increment_file(directory):
    (path,) = directory.glob("appendonlydir/*.incr.aof")
    return path


def append_commands(directory, commands):
    with get_increment_file(directory).open("ab") as file:
        for command in commands:
            file.write(encode_command(tuple(str(argument).encode() for argument in command)))


def build_transaction(*commands):
    prefixed = [(name, keys.build_prefix("hubbub") + key, *rest) for name, key, *rest in commands]
    return [("MULTI",), *prefixed, ("EXEC",)]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def configure_server(directory, port=None):
    return create_redis_server(directory, LOOPBACK, port or find_free_port(), "hubbub", SECRETS)


@asynccontextmanager
async def start_harness(directory, **settings):
    """Start Redis on `directory`, with a log in which every record has expired."""
    with await asyncio.to_thread(configure_server, directory) as server:
        store = RedisStore(f"redis://hubbub:{SECRETS['redis']}@{LOOPBACK}:{server.port}", "hubbub")
        end_offsets = MANIFEST["end_offsets"]
        harness = PipelineHarness(
            Settings(**MANIFEST["settings"] | settings), len(end_offsets), store
        )
        harness.log.first_offsets, harness.clock.now_ms = (
            list(end_offsets),
            MANIFEST["now_ms"],
        )
        yield harness
        await store.close()


def assert_same_uncalibrated_noise(results, expected):
    """Calibrated levels depend on when each day is finalized, which a recovery delays."""
    actual_clusters, expected_clusters = (
        t.noise[UNCALIBRATED_COLUMNS] for t in (results, expected)
    )
    assert_frame_equal(actual_clusters.drop("lat", "lon"), expected_clusters.drop("lat", "lon"))
    # A cluster at a residence is blurred, also if release 0.1.0 had stored its exact position.
    assert_frame_equal(
        actual_clusters["lat", "lon"], expected_clusters["lat", "lon"], rel_tol=0, abs_tol=0.003
    )
    assert_cells_of_release(results, expected)
    assert_frame_equal(
        *(
            tables.calibration.filter("pinned")["device", "offset_db"]
            for tables in (results, expected)
        )
    )


async def assert_results_are_complete(harness):
    await harness.advance_days(0)
    results = await harness.query_caught_up_results()
    expected = read_expected_results("stack")
    assert_device_tables_of_release(results, expected, min_same_trip_share=0)
    assert_same_uncalibrated_noise(results, expected)
    assert not set(MANIFEST["erased_devices"]) & set(results.stays["device"])
    assert await is_device_stage_caught_up(harness.store, harness.log)

    status = await read_pipeline_status(harness.store)
    assert status["counters"]["accepted"] == MANIFEST["counters"]["accepted"]
    assert status["rejected"]["bad latitude"] == MANIFEST["rejected"]["bad latitude"]
    assert status["counters"]["rejected"] <= MANIFEST["counters"]["rejected"]
    assert not status["recent_gaps"]

    snapshot = await CampaignRepository(harness.store).read_snapshot()
    assert MANIFEST["campaigns"] == {
        name: {
            "spent": campaign.spent,
            "workers": campaign.workers,
            "hired": snapshot.list_hired_devices(name),
        }
        for name, campaign in snapshot.campaigns.items()
    }
    assert not set(MANIFEST["erased_devices"]) & snapshot.offers.keys()


@pytest.mark.parametrize("name", MANIFEST["secrets"])
async def test_first_start_gives_the_results_of_a_stack_that_never_restarted(tmp_path, name):
    async with start_harness(extract_stack(name, tmp_path)) as harness:
        await assert_results_are_complete(harness)
        store, secrets = harness.store, MANIFEST["secrets"][name]
        assert (await CredentialRepository(store).read_credentials()).keys() == secrets.keys()
        assert MANIFEST["revoked_device"] not in secrets
        for device, secret in secrets.items():
            assert await CredentialRepository(store).verify_secret(device, secret)

        await harness.advance_days(harness.settings.retention.samples_days + 1)
        assert_same_uncalibrated_noise(
            await harness.query_caught_up_results(), read_expected_results("stack")
        )
        assert {"map_averages", "map_intervals"} <= harness.list_stored_tables()


async def test_later_starts_do_not_rewrite_the_file(tmp_path):
    directory = extract_stack(RESTARTED, tmp_path)
    async with start_harness(directory) as harness:
        await harness.advance_days(0)
    files = read_files(directory / "appendonlydir")
    await asyncio.to_thread(configure_server, directory)
    assert read_files(directory / "appendonlydir") == files


def test_recovery_that_is_interrupted_at_any_file_operation_can_run_again(tmp_path, monkeypatch):
    def extract_with_second_namespace(stack_directory):
        directory = extract_stack(RESTARTED, stack_directory)
        append_commands(
            directory, [("HSET", keys.build_prefix("other") + keys.OFFSETS, "crowd", 1)]
        )
        return directory

    reference_directory = extract_with_second_namespace(tmp_path / "reference")
    configure_server(reference_directory)
    expected = get_increment_file(reference_directory).read_bytes()

    def interrupt_before(operation, remaining_counts):
        def run_or_interrupt(*arguments, **options):
            if next(remaining_counts) == 0:
                raise KeyboardInterrupt
            return operation(*arguments, **options)

        return run_or_interrupt

    # The new file is renamed, the manifest is renamed, the original is deleted, and the
    # configuration is written.
    for completed_count in range(4):
        directory = extract_with_second_namespace(tmp_path / str(completed_count))
        original_file = get_increment_file(directory)
        original = original_file.read_bytes()
        remaining_counts = itertools.count(completed_count, -1)
        with monkeypatch.context() as patch:
            for name in ("replace", "unlink", "write_text"):
                patch.setattr(Path, name, interrupt_before(getattr(Path, name), remaining_counts))
            with pytest.raises(KeyboardInterrupt):
                configure_server(directory)
        if completed_count < 3:
            assert original_file.read_bytes() == original
        configure_server(directory)
        assert get_increment_file(directory).read_bytes() == expected


async def test_transaction_that_a_crash_truncated_is_ignored(tmp_path):
    directory = extract_stack(RESTARTED, tmp_path)
    append_commands(directory, build_transaction(("DEL", keys.CREDENTIALS))[:-1])
    with get_increment_file(directory).open("ab") as file:
        file.write(b"*1\r\n$4\r\nEX")
    async with start_harness(directory) as harness:
        stored = await CredentialRepository(harness.store).read_credentials()
        assert stored.keys() == MANIFEST["secrets"][RESTARTED].keys()


def test_damaged_file_is_rejected_and_left_unchanged(tmp_path):
    directory = extract_stack(RESTARTED, tmp_path)
    path = get_increment_file(directory)
    path.write_bytes(path.read_bytes().replace(b"*1\r\n$4\r\nEXEC", b"?1\r\n$4\r\nEXEC", 1))
    files = read_files(directory)
    with pytest.raises(HubbubError, match="is damaged before byte"):
        configure_server(directory)
    assert read_files(directory) == files


def test_recovery_fails_while_the_old_server_listens(tmp_path):
    directory = extract_stack(RESTARTED, tmp_path)
    files = read_files(directory)
    with (
        socket.create_server((LOOPBACK, 0)) as listener,
        pytest.raises(HubbubError, match="Stop the stack"),
    ):
        configure_server(directory, listener.getsockname()[1])
    assert read_files(directory) == files


@pytest.mark.parametrize("name", [RESTARTED, REWRITTEN])
@pytest.mark.parametrize(
    "drop", [("UNLINK", keys.build_prefix("hubbub") + keys.META), ("FLUSHALL",)]
)
async def test_dropped_namespace_stays_dropped(tmp_path, name, drop):
    directory = extract_stack(name, tmp_path)
    append_commands(directory, [drop])
    async with start_harness(directory) as harness:
        assert await harness.store.client.dbsize() == 0


async def test_lost_credential_is_restored_only_if_the_broker_has_its_account(tmp_path):
    directory = extract_stack(RESTARTED, tmp_path)
    enrollment = [("HSET", keys.CREDENTIALS, name, "{}") for name in ("kept", "revoked")]
    heartbeat = build_transaction(("HSET", keys.OFFSETS, "crowd", 1))
    append_commands(directory, [*build_transaction(*enrollment), *RESTART, *heartbeat])
    (tmp_path / "mosquitto").mkdir()
    (tmp_path / "mosquitto/accounts.json").write_text('{"clients": [{"username": "kept"}]}')
    async with start_harness(directory) as harness:
        stored = await harness.store.read_hash(keys.CREDENTIALS)
        assert stored.keys() == {"kept", *MANIFEST["secrets"][RESTARTED]}


async def test_contract_from_the_base_snapshot_does_not_restore_an_erased_worker(tmp_path):
    directory = extract_stack(REWRITTEN, tmp_path)
    device = MANIFEST["erased_devices"][0]
    worker = json.dumps({"contracts": {"first": {"price": 4.0, "quality": 0.5}}})
    review = build_transaction(("HSET", "private:campaigns:workers", device, worker))
    append_commands(directory, [*RESTART, *review])
    async with start_harness(directory) as harness:
        assert device not in (await CampaignRepository(harness.store).read_snapshot()).workers


async def test_samples_are_processed_with_the_fixed_settings_of_the_last_generation(tmp_path):
    directory = extract_stack(RESTARTED, tmp_path)
    settings = Settings(**MANIFEST["settings"] | {"timezone": "Asia/Tokyo"})
    meta = {
        "format": 1,
        "settings": json.dumps(settings.get_analysis_settings()),
        "partitions": 3,
        "secret": "s",
    }
    creation = build_transaction(("HSET", keys.META, *itertools.chain(*meta.items())))
    append_commands(directory, [*RESTART, *creation])
    async with start_harness(directory, timezone="Asia/Tokyo") as harness:
        await harness.advance_days(0)
        stays = (await harness.query_caught_up_results()).stays
        expected = read_expected_results("stack").stays
        assert stays["start"].dt.epoch().to_list() == expected["start"].dt.epoch().to_list()
        assert (await harness.read_counters())["accepted"] == MANIFEST["counters"]["accepted"]
