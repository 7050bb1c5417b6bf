"""The history against a dictionary, through any mix of writes, merges, erasures and crashes."""

import asyncio
import itertools
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_processor.model.records import NO_FIX
from stream_processor.model.time_range import TimeRange
from stream_processor.settings import Settings
from stream_processor.storage.base import CommitConflictError, WriteBatch
from stream_processor.storage.history import maintenance
from stream_processor.storage.history.changes import ChangeBatch
from stream_processor.storage.history.checkpoints import CheckpointStore
from stream_processor.storage.history.columns import convert_to_frame, convert_to_records
from stream_processor.storage.history.directory import HistoryDirectory
from stream_processor.storage.history.tables import SAMPLES, STAYS, TABLES
from stream_processor.storage.history.view import Selection
from stream_processor.storage.history_reader import open_history
from stream_processor.storage.history_writer import archive_changes
from stream_processor.storage.memory import MemoryStore
from stream_processor.storage.repositories.change_stream import ChangeStreamRepository
from stream_processor.storage.repositories.namespace import NamespaceRepository

DEVICE_KEYS = [3, 2**63 + 5, 2**64 - 2]


class StayHistory:
    """Writes stays to a history, and keeps the `expected` end of each by device and start."""

    async def open(self):
        self.store, self.expected, self.day = MemoryStore(), {}, 20_000
        self.directory, namespaces = (
            HistoryDirectory(self.store.history_path),
            NamespaceRepository(self.store),
        )
        empty = self.directory.read_manifest()
        self.directory.commit_manifest(empty, empty.model_copy(update={"history_id": "id"}))
        await namespaces.create_namespace(Settings().get_namespace_config(), "memory", 1)
        await namespaces.attach_history("id", self.store.history_path)
        self.namespace = await namespaces.find_namespace()
        return self

    async def commit_batch(self, batch):
        writes, batch.names = WriteBatch(), {key: f"device {key}" for key in DEVICE_KEYS}
        ChangeStreamRepository(self.store).append_batch(writes, batch)
        await self.store.commit(writes)

    async def set_stay(self, key, start, end):
        """An `end` of None deletes the stay."""
        batch, old_end = ChangeBatch(self.day), self.expected.pop((key, start), None)
        if old_end is not None and (end is None or end < old_end):
            batch.delete_rows(STAYS, make_stay(key, start, old_end))
        if end is not None:
            batch.upsert_rows(STAYS, make_stay(key, start, end))
            self.expected[key, start] = end
        await self.commit_batch(batch)

    async def erase_device(self, key):
        self.expected = {row: end for row, end in self.expected.items() if row[0] != key}
        await self.commit_batch(ChangeBatch(self.day, erased_keys=[key]))

    async def archive_changes(self):
        await archive_changes(self.store, self.namespace, self.directory)

    async def maintain_files(self):
        planner, first_days = (
            maintenance.HistoryMaintenance(self.directory),
            dict.fromkeys(TABLES, 0),
        )
        while step := planner.plan_step(self.directory.read_manifest(), first_days):
            step()

    async def advance_day(self):
        self.day += 1


def make_stay(key, start, end):
    stay = STAYS.create_records(1)
    stay["device"], stay["start"], stay["end"] = key, start, end
    return stay


def get_ends(stays):
    return {(key, start): end for key, start, end in stays[["device", "start", "end"]].tolist()}


KEYS = st.sampled_from(DEVICE_KEYS)
SET_STAY = st.tuples(
    st.just("set_stay"), KEYS, st.sampled_from([10, 20]), st.sampled_from([None, 25, 40, 90])
)
OPERATIONS = st.one_of(
    SET_STAY,
    SET_STAY,
    st.tuples(st.just("erase_device"), KEYS),
    st.tuples(
        st.sampled_from(["archive_changes", "archive_changes", "maintain_files", "advance_day"])
    ),
)


@settings(max_examples=15)
@given(st.lists(OPERATIONS, min_size=15, max_size=40), st.integers(0, 14))
def test_queries_equal_a_dictionary(operations, follower_start):
    async def check_operations():
        history = await StayHistory().open()
        for index, (name, *arguments) in enumerate(operations):
            if index == follower_start:
                followed, old_view = dict(history.expected), await open_history(history.store)
            await getattr(history, name)(*arguments)
        view, expected = await open_history(history.store), history.expected
        assert get_ends(view.read_rows(STAYS)) == expected
        selection = Selection(period=TimeRange(30, 50), device_keys=DEVICE_KEYS[1:])
        assert get_ends(view.read_rows(STAYS, selection)) == {
            row: end for row, end in expected.items() if end > 30 and row[0] != DEVICE_KEYS[0]
        }

        erased_keys = view.list_erased_keys(old_view.sequence)
        upserts, deletions = view.read_changes(STAYS, Selection(after_sequence=old_view.sequence))
        kept = followed.keys() - get_ends(deletions)
        followed = {row: followed[row] for row in kept if row[0] not in erased_keys}
        assert followed | get_ends(upserts) == expected

        await history.archive_changes()
        await history.maintain_files()
        assert get_ends(view.read_rows(STAYS)) == expected  # although its files were replaced
        for path in history.store.history_path.rglob("*.parquet"):
            for key, sequence in pl.read_parquet(path)["device_key", "sequence"].rows():
                assert sequence > view.erasures.get(key, 0)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(maintenance, "MERGE_FAN_IN", 2)
        patch.setattr(maintenance, "MAX_MERGED_BYTES", 3 * STAYS.dtype.itemsize)
        asyncio.run(check_operations())


async def test_a_crash_at_any_file_operation_loses_and_repeats_nothing(monkeypatch):
    for completed_count in itertools.count():
        history, remaining_counts = await StayHistory().open(), itertools.count(completed_count, -1)
        for start in range(2):
            await history.set_stay(DEVICE_KEYS[0], start, 50)
            await history.archive_changes()
        await history.advance_day()
        await history.set_stay(DEVICE_KEYS[1], 10, 50)

        def crash_before(operation, counts=remaining_counts):
            def run_or_crash(*arguments, **options):
                if next(counts) <= 0:
                    raise OSError("crashed")
                return operation(*arguments, **options)

            return run_or_crash

        with monkeypatch.context() as patch:
            for name in ("replace", "hardlink_to", "unlink"):
                patch.setattr(Path, name, crash_before(getattr(Path, name)))
            try:
                await history.archive_changes()
                await history.maintain_files()
                break
            except OSError:
                pass
        history.directory = HistoryDirectory(history.store.history_path)
        assert get_ends((await open_history(history.store)).read_rows(STAYS)) == history.expected
        await history.set_stay(DEVICE_KEYS[2], 10, 50)
        await history.archive_changes()
        history.directory.delete_orphans(history.directory.read_manifest())
        assert len(pl.read_parquet(history.directory.path / "tables/stays/*/*.parquet")) == 4
        assert not list(history.directory.path.rglob("*.partial"))
    assert completed_count >= 8


async def test_a_writer_that_was_paused_cannot_commit():
    history = await StayHistory().open()
    stale = history.directory.read_manifest()
    for start in range(3):
        await history.set_stay(DEVICE_KEYS[0], start, 50)
        await history.archive_changes()
        with pytest.raises(CommitConflictError):
            HistoryDirectory(history.directory.path).commit_manifest(stale, stale)
    assert len((await open_history(history.store)).read_rows(STAYS)) == 3


async def test_no_checkpoint_from_before_an_erasure_remains():
    history = await StayHistory().open()
    checkpoints = CheckpointStore(history.directory, "configuration")
    checkpoints.save_state("early", 0, ["state"])
    assert checkpoints.load_state("early") == ["state"]
    assert CheckpointStore(history.directory, "another").load_state("early") is None
    await history.erase_device(DEVICE_KEYS[0])
    await history.archive_changes()
    checkpoints.delete_outdated()
    checkpoints.save_state("slow", 0, ["state"])
    checkpoints.save_state("current", 1, ["state"])
    assert [path.stem for path in history.directory.path.glob("checkpoints/*")] == ["current"]


def test_sample_columns_need_no_decoding():
    samples = SAMPLES.create_records(2)
    samples["lat_e7"], samples["noise_db"] = [481_234_567, NO_FIX], [61.5, np.nan]
    samples["charging"], samples["activity"], samples["time"] = [1, -1], [2, -1], 1000
    frame = convert_to_frame(samples)
    assert frame["lat", "noise_db", "charging", "activity"].rows() == [
        (48.1234567, 61.5, True, "cycling"),
        (None, None, None, None),
    ]
    assert frame["time"][0].isoformat() == "1970-01-01T00:00:01+00:00"
    assert convert_to_records(frame, SAMPLES.dtype).tobytes() == samples.tobytes()
