"""The job of the ranking of POIs by the devices that are present."""

import asyncio
from typing import override

import polars as pl

from stream_processor.analytics.operators.presence import (
    MAX_SILENCE_MS,
    PresenceOperator,
    PresenceRequested,
)
from stream_processor.model.events import VisitsChanged
from stream_processor.model.time_range import TimeRange
from stream_processor.pipeline.crowd.context import Job, Step
from stream_processor.settings import Settings
from stream_processor.storage.history.tables import CHECK_INS, STAYS
from stream_processor.storage.history.view import Selection
from stream_processor.storage.repositories.public_indexes import PublicIndexRepository

REFRESH_INTERVAL_MS = 5000  # the POIs and the time change the counts too


class PresenceJob(Job):
    duty_cycle = 0.02

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._operator = PresenceOperator(settings)
        self._counts: dict[str, int] | None = None
        self._due_ms = 0

    @override
    def is_due(self, now_ms: int) -> bool:
        return now_ms >= self._due_ms and len(self._operator.snapshot()) > 0

    @override
    async def apply_changes(self, step: Step) -> None:
        self._due_ms, repository = (
            step.now_ms + REFRESH_INTERVAL_MS,
            PublicIndexRepository(step.context.store),
        )
        positions = await repository.read_poi_positions()
        counts = await asyncio.to_thread(self._count_devices, step, positions)
        if counts != self._counts:
            self._counts = counts
            repository.set_busiest_pois(step.writes, counts)

    def _count_devices(
        self, step: Step, positions: list[tuple[str, float, float]]
    ) -> dict[str, int]:
        view, recent = step.inputs.view, TimeRange(step.now_ms - MAX_SILENCE_MS)
        selection = (
            Selection(after_sequence=self.sequence) if self.sequence else Selection(period=recent)
        )
        stays, removed_stays = view.read_changes(STAYS, selection)
        erased_keys = view.list_erased_keys(self.sequence)
        pois = pl.DataFrame(positions, ["poi", "lon", "lat"], orient="row")
        self._operator.apply(
            [
                VisitsChanged(stays, CHECK_INS.create_records(), removed_stays, erased_keys),
                PresenceRequested(step.now_ms, pois),
            ]
        )
        return self._operator.compute()

    @override
    def can_checkpoint(self) -> bool:
        return False
