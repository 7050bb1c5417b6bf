"""The job of the `alerts` view and table."""

from dataclasses import replace
from typing import override

import numpy as np
import polars as pl

from stream_processor.analytics.noise import SLOT_MS
from stream_processor.analytics.noise.alert_residences import AlertCorrections, correct_alerts
from stream_processor.analytics.operators.alerts import AlertOperator, select_public_alerts
from stream_processor.model.alert_ids import AlertId, format_station_location, sort_alert_ids
from stream_processor.model.events import CalibrationsChanged
from stream_processor.model.records import compute_device_key
from stream_processor.model.stations import compute_station_keys
from stream_processor.model.time_range import TimeRange
from stream_processor.pipeline.crowd.context import Job, Step, run_on_thread
from stream_processor.pipeline.crowd.hour_index import MAX_READINGS_PER_STEP, read_blocks
from stream_processor.pipeline.crowd.residence_tracker import ResidenceTracker
from stream_processor.settings import Settings
from stream_processor.storage.history.columns import convert_to_frame, convert_to_records
from stream_processor.storage.history.tables import ALERTS, READINGS
from stream_processor.storage.history.view import Selection
from stream_processor.views.features import encode_features
from stream_processor.views.publisher import ViewChange

ALLOWED_LATENESS_MS = 60_000  # a slot is evaluated this long after its end
MAX_PUBLISHED_ALERTS = 1000


class AlertJob(Job):
    """Evaluates each slot once, in order of time.

    After a restart, it evaluates the slots since its checkpoint again, perhaps with other offsets
    or without an erased device. It does not publish those results over the stored ones, because
    their difference could reveal one device.
    """

    views = ("alerts",)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._operator = AlertOperator(settings)
        self._residences = ResidenceTracker(settings)
        self._pending_slots: dict[int, int] = {}  # the number of readings, by slot
        self._has_due_slots = False
        self._stored_ends_ms: dict[str, int] = {}  # by location, when this job started
        self._day, self._day_start_progress_ms = 0, 0

    @override
    @run_on_thread
    def start(self, step: Step) -> None:
        stored = convert_to_frame(step.inputs.view.read_rows(ALERTS))
        alerts = select_public_alerts(stored, self.settings)
        ends_ms = alerts.select("alert", pl.col("end").dt.epoch("ms")).sort("end").rows()
        self._stored_ends_ms = {
            AlertId.from_string(text).location: end_ms for text, end_ms in ends_ms
        }
        alerts = alerts.tail(MAX_PUBLISHED_ALERTS)
        published_ids = step.context.publisher.get_ids("alerts")
        step.view_changes.append(
            ViewChange("alerts", encode_features(alerts, "alert"), published_ids)
        )

    @override
    @run_on_thread
    def apply_changes(self, step: Step) -> None:
        view, after_sequence = step.inputs.view, self.sequence
        if after_sequence and (erased_keys := view.list_erased_keys(after_sequence)):
            self._erase_devices(step, erased_keys)
        if (residences := self._residences.read_changes(step.inputs, after_sequence)) is not None:
            self._correct_alerts(step, self._operator.update_residences(residences))
        selection = Selection(
            after_sequence=after_sequence, received_days=step.inputs.noise.open_days
        )
        for slot, count in view.count_by_interval(READINGS, selection, SLOT_MS).items():
            if slot * SLOT_MS >= self._operator.evaluated_until_ms:
                self._pending_slots[slot] = self._pending_slots.get(slot, 0) + count
        if self.settings.stations.public and self._operator.evaluated_until_ms:
            late_selection = replace(
                selection,
                period=TimeRange(end_ms=self._operator.evaluated_until_ms),
                device_keys=compute_station_keys(self.settings.stations.public).tolist(),
            )
            self._operator.apply_late_readings(view.read_rows(READINGS, late_selection))
            self._publish_alerts(step, self._operator.compute())
        self._evaluate_due_slots(step)
        self._expire_idle_state(step.inputs.today)

    def _erase_devices(self, step: Step, device_keys: list[int]) -> None:
        """Forget the devices, and withdraw the alerts of those that are stations."""
        self._operator.erase_devices(device_keys)
        locations = set(map(format_station_location, device_keys))
        for location in locations:
            self._stored_ends_ms.pop(location, None)
        # The history has dropped all but those that were stored between the erasure and this step.
        stored = step.inputs.view.read_rows(ALERTS, Selection(device_keys=device_keys))
        step.changes.delete_rows(ALERTS, stored)
        published_ids = step.context.publisher.get_ids("alerts")
        erased_ids = {
            text for text in published_ids if AlertId.from_string(text).location in locations
        }
        step.view_changes.append(ViewChange("alerts", {}, erased_ids))

    def _correct_alerts(self, step: Step, corrections: AlertCorrections) -> None:
        if not corrections.unlocated_ids:
            return
        first_ms = 1000 * min(
            AlertId.from_string(text).start_s for text in corrections.unlocated_ids
        )
        stored = step.inputs.view.read_rows(ALERTS, Selection(period=TimeRange(first_ms)))
        stored = stored[np.isin(stored["alert"], corrections.unlocated_ids)]
        step.changes.delete_rows(ALERTS, stored[np.isin(stored["alert"], corrections.blurred_ids)])
        step.view_changes.append(ViewChange("alerts", {}, corrections.blurred_ids))
        alerts = select_public_alerts(convert_to_frame(stored), self.settings)
        self._store_alerts(step, correct_alerts(alerts, corrections.blurred_ids))

    def _expire_idle_state(self, today: int) -> None:
        """New slots expire the private state. If a whole day has none, drop it all."""
        if today != self._day:
            if self._day_start_progress_ms == self._operator.evaluated_until_ms:
                self._operator.expire_state()
            self._day, self._day_start_progress_ms = today, self._operator.evaluated_until_ms

    @override
    def is_due(self, now_ms: int) -> bool:
        return not self._has_due_slots and bool(self._list_due_slots(now_ms))

    @override
    def has_background_work(self) -> bool:
        return self._has_due_slots

    @override
    @run_on_thread
    def run_background_step(self, step: Step) -> None:
        self._evaluate_due_slots(step)

    def _list_due_slots(self, now_ms: int) -> list[int]:
        end_slot = (now_ms - ALLOWED_LATENESS_MS) // SLOT_MS
        return sorted(slot for slot in self._pending_slots if slot < end_slot)

    def _evaluate_due_slots(self, step: Step) -> None:
        due_slots, slots, reading_count = self._list_due_slots(step.now_ms), [], 0
        for slot in due_slots:
            if reading_count < MAX_READINGS_PER_STEP:
                reading_count += self._pending_slots.pop(slot)
                slots.append(slot)
        self._has_due_slots = len(slots) < len(due_slots)
        if slots:
            time_range = TimeRange(slots[0] * SLOT_MS, (slots[-1] + 1) * SLOT_MS)
            blocks = read_blocks(step.inputs, [time_range])
            self._operator.apply([CalibrationsChanged(step.inputs.noise.calibrations), *blocks])
            self._publish_alerts(step, self._operator.compute())
        today = step.inputs.today
        if not self._has_due_slots and today > step.inputs.noise.completed_days.get("alerts", 0):
            step.context.repositories.noise.set_completed_day(step.writes, "alerts", today)

    def _publish_alerts(self, step: Step, alerts: pl.DataFrame) -> None:
        is_new = [
            end_ms > self._stored_ends_ms.get(AlertId.from_string(text).location, 0)
            for text, end_ms in alerts.select("alert", pl.col("end").dt.epoch("ms")).rows()
        ]
        if any(is_new):
            self._store_alerts(step, alerts.filter(pl.Series(is_new)))

    def _store_alerts(self, step: Step, alerts: pl.DataFrame) -> None:
        keys = {name: compute_device_key(name) for name in alerts["station"].drop_nulls()}
        step.changes.names |= {key: name for name, key in keys.items()}
        device_keys = pl.Series([keys.get(name, 0) for name in alerts["station"]], dtype=pl.UInt64)
        records = convert_to_records(alerts.with_columns(device_key=device_keys), ALERTS.dtype)
        step.changes.upsert_rows(ALERTS, records)
        ids = step.context.publisher.get_ids("alerts").union(alerts["alert"])
        removed_ids = sort_alert_ids(ids)[:-MAX_PUBLISHED_ALERTS]
        put = encode_features(alerts.filter(~pl.col("alert").is_in(removed_ids)), "alert")
        step.view_changes.append(ViewChange("alerts", put, removed_ids))
