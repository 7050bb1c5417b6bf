"""The job that delivers each alert to `alerts.webhook_url`, at least once.

The queue holds ids in a durable hash. An alert is read when it is sent, so a retry sends its
current state, and an alert that has been withdrawn is not sent.
"""

import asyncio
import logging
import time
from typing import Any, override

import polars as pl
from pydantic import SecretStr

from stream_processor.analytics.operators.alerts import select_public_alerts
from stream_processor.messaging.webhook import WebhookClient, WebhookError
from stream_processor.model.alert_ids import AlertId, format_station_location, sort_alert_ids
from stream_processor.model.localtime import DAY_MS
from stream_processor.model.time_range import TimeRange
from stream_processor.pipeline.crowd.context import Job, Step
from stream_processor.settings import Settings
from stream_processor.storage.history.columns import convert_to_frame
from stream_processor.storage.history.tables import ALERTS
from stream_processor.storage.history.view import Selection
from stream_processor.storage.repositories.webhook import WebhookRepository
from stream_processor.views.features import format_datetime_columns

FIRST_RETRY_DELAY_MS, MAX_RETRY_DELAY_MS = 1000, 300_000
MAX_ALERTS_PER_STEP = 20  # A crash repeats at most this many deliveries.
MAX_STEP_DURATION_S = 2

logger = logging.getLogger(__name__)


class WebhookJob(Job):
    """Sends each alert once, when it begins. After a failure, the alert goes last in the queue."""

    duty_cycle = 0.9  # It mostly waits for the receiver.

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._queue: list[str] = []
        self._newest_starts_s: dict[str, int] = {}
        self._retry_delay_ms = self._retry_at_ms = 0

    @override
    def can_checkpoint(self) -> bool:
        return False  # Its state is in Redis.

    @override
    async def start(self, step: Step) -> None:
        progress = await WebhookRepository(step.context.store).read_progress()
        self._queue = sort_alert_ids(progress.pending_ids)
        self._newest_starts_s = progress.newest_starts_s
        self.sequence = (
            step.inputs.view.sequence if progress.sequence is None else progress.sequence
        )
        if progress.sequence is None and self.settings.alerts.webhook_url:
            # A new receiver gets the last day's alerts, not the whole history.
            await self._queue_alerts(step, Selection(period=TimeRange(step.now_ms - DAY_MS)), True)

    @override
    async def apply_changes(self, step: Step) -> None:
        erased_keys = step.inputs.view.list_erased_keys(self.sequence)
        locations = self._newest_starts_s.keys() & map(format_station_location, erased_keys)
        if locations:
            WebhookRepository(step.context.store).remove_locations(step.writes, locations)
            for location in locations:
                del self._newest_starts_s[location]
        if url := self.settings.alerts.webhook_url:
            await self._queue_alerts(step, Selection(after_sequence=self.sequence))
            if self.is_due(step.now_ms):
                await self._send_alerts(step, url)

    @override
    def is_due(self, now_ms: int) -> bool:
        return (
            bool(self._queue and self.settings.alerts.webhook_url) and now_ms >= self._retry_at_ms
        )

    async def _read_alerts(self, step: Step, selection: Selection) -> pl.DataFrame:
        def read_alerts() -> pl.DataFrame:
            stored = convert_to_frame(step.inputs.view.read_rows(ALERTS, selection))
            return select_public_alerts(stored, self.settings)

        return await asyncio.to_thread(read_alerts)

    async def _queue_alerts(self, step: Step, selection: Selection, is_first: bool = False) -> None:
        """Queue the selected alerts that began after the last queued one of their location."""
        if not (is_first or step.inputs.view.estimate_row_count(ALERTS, selection)):
            return
        new_ids, newest_starts_s = [], {}
        for text in (await self._read_alerts(step, selection))["alert"]:
            location, start_s = AlertId.from_string(text)
            if start_s > self._newest_starts_s.get(location, -1):
                new_ids.append(text)
                newest_starts_s[location] = self._newest_starts_s[location] = start_s
        self._queue += new_ids
        WebhookRepository(step.context.store).queue_alerts(
            step.writes, step.inputs.view.sequence, new_ids, newest_starts_s
        )

    async def _send_alerts(self, step: Step, url: SecretStr) -> None:
        alert_ids = self._queue[:MAX_ALERTS_PER_STEP]
        starts_ms = [1000 * AlertId.from_string(text).start_s for text in alert_ids]
        period = TimeRange(min(starts_ms), max(starts_ms) + 1)
        alerts = format_datetime_columns(await self._read_alerts(step, Selection(period=period)))
        alerts_by_id = {alert["alert"]: alert for alert in alerts.to_dicts()}
        deadline_s = time.monotonic() + MAX_STEP_DURATION_S
        async with WebhookClient(url) as client:
            for alert_id in alert_ids:
                self._queue.remove(alert_id)
                try:
                    if alert := alerts_by_id.get(alert_id):
                        await client.post_json(alert_id, _build_body(alert, self.settings))
                except WebhookError as error:
                    self._postpone_alert(alert_id, error, step.now_ms)
                    return
                WebhookRepository(step.context.store).remove_pending(step.writes, [alert_id])
                self._retry_delay_ms = 0
                if time.monotonic() > deadline_s:
                    return

    def _postpone_alert(self, alert_id: str, error: WebhookError, now_ms: int) -> None:
        self._queue.append(alert_id)
        self._retry_delay_ms = min(
            2 * self._retry_delay_ms or FIRST_RETRY_DELAY_MS, MAX_RETRY_DELAY_MS
        )
        self._retry_at_ms = now_ms + self._retry_delay_ms
        logger.warning(
            "alerts.webhook_url did not accept an alert (%s); retrying %d pending in %d s",
            error,
            len(self._queue),
            self._retry_delay_ms // 1000,
        )


def _build_body(alert: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """Return the alert's columns, its namespace, and a `text` that chat services display."""
    cause = (
        f"usually {alert['usual_db']:.0f} dB"
        if alert["limit_db"] is None
        else f"above the limit of {alert['limit_db']:g} dB"
    )
    position = f"{alert['lat']:.4f}, {alert['lon']:.4f}"
    text = (
        f"Noise alert: {alert['level_db']:.0f} dB near {position} since {alert['start']}, {cause}"
    )
    return alert | {"namespace": settings.namespace, "text": text}
