"""Predicts which stays a correction changes, before a processor has read it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import polars as pl

from stream_processor.model.commands import CorrectionCommand
from stream_processor.model.corrections import merge_correction
from stream_processor.model.records import compute_device_key
from stream_processor.queries.devices import read_device_history
from stream_processor.queries.results import compute_device_tables
from stream_processor.settings import Settings
from stream_processor.storage.history.view import HistoryView


def find_changed_stays(
    view: HistoryView, settings: Settings, device: str, commands: Sequence[CorrectionCommand]
) -> pl.DataFrame:
    """Return `start`, `end`, `place` and the environment `before` and `after` `commands`.

    It blocks. `view` must not include `commands`.
    """
    history, key = read_device_history(view, [device]), compute_device_key(device)
    corrections = reduce(merge_correction, commands, history.corrections.get(key, []))
    before = compute_device_tables(history, settings).stays
    after = compute_device_tables(replace(history, corrections={key: corrections}), settings).stays
    stays = before.select("start", "end", "place", before="environment", after=after["environment"])
    return stays.filter(pl.col("before") != pl.col("after"))
