"""Fills a new namespace with archived samples."""

import asyncio
from collections.abc import Callable

from edge_agent.errors import HubbubError
from stream_processor.app.connections import open_log
from stream_processor.batch.playback import Playback
from stream_processor.batch.reprocess import ArchivedSamples
from stream_processor.model.time_range import TimeRange
from stream_processor.pipeline.processor import run_processor
from stream_processor.queries.status import is_caught_up
from stream_processor.runtime.concurrency import run_concurrently
from stream_processor.settings import Settings
from stream_processor.settings.alerts import AlertSettings
from stream_processor.storage.history.directory import HistoryDirectory
from stream_processor.storage.redis import open_store
from stream_processor.storage.repositories.namespace import NamespaceRepository

POLL_INTERVAL_S = 0.2


async def reprocess_into_namespace(
    source: ArchivedSamples,
    period: TimeRange,
    settings: Settings,
    on_progress: Callable[[float], None],
) -> int:
    """Process the samples of `period` in the namespace of `settings`, and return their number.

    Raises:
        HubbubError: That namespace exists already.
    """
    async with open_store(settings) as store:
        manifest = await asyncio.to_thread(HistoryDirectory(store.history_path).read_manifest)
        if manifest.version or await NamespaceRepository(store).find_namespace():
            raise HubbubError(
                f"namespace {settings.namespace!r} exists: choose another name, or delete it with"
                " `hubbub drop`"
            )
        playback = await asyncio.to_thread(
            Playback.from_batches, source.read_batches(period), period, None
        )
        async with open_log(settings) as log:
            stop = asyncio.Event()

            async def send_samples() -> None:
                await playback.append_to_log(log, on_progress)
                while not await is_caught_up(store, log):  # noqa: ASYNC110
                    await asyncio.sleep(POLL_INTERVAL_S)
                stop.set()

            # Past alerts must not reach the webhook again.
            muted = settings.model_copy(update={"alerts": AlertSettings()})
            await run_concurrently(run_processor(log, store, muted, stop), send_samples())
    return len(playback.samples)
