"""Loads simulated samples into the log, and waits for the pipeline to process them."""

import asyncio

import polars as pl

from stream_processor.app.connections import open_log
from stream_processor.batch.playback import Playback
from stream_processor.formats import REJECTED_COLUMNS, SampleBatch
from stream_processor.messaging.log import EventLog
from stream_processor.model.time_range import TimeRange
from stream_processor.queries.status import is_caught_up
from stream_processor.settings import Settings
from stream_processor.storage.base import Store

START_MS = 1_772_409_600_000  # a Monday, at midnight UTC


async def fill_log(settings: Settings, samples: pl.DataFrame) -> None:
    playback = Playback.from_batches(
        [SampleBatch(samples, REJECTED_COLUMNS.to_frame(), [], 0)], TimeRange(), None
    )
    async with open_log(settings) as log:
        await playback.append_to_log(log, lambda fraction: None)


async def wait_until_caught_up(store: Store, log: EventLog) -> None:
    while not await is_caught_up(store, log):  # noqa: ASYNC110
        await asyncio.sleep(0.5)
