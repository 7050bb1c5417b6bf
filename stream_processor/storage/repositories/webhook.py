"""The progress of the delivery of alerts to `alerts.webhook_url`."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from stream_processor.storage import keys
from stream_processor.storage.base import Store, WriteBatch

SEQUENCE_FIELD = "sequence"
PENDING_PREFIX, NEWEST_PREFIX = "pending:", "newest:"


class WebhookProgress(NamedTuple):
    sequence: int | None  # the last change batch whose alerts were queued; None before the first
    pending_ids: list[str]
    newest_starts_s: dict[str, int]  # by location, the start of the last alert that was queued


class WebhookRepository:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def read_progress(self) -> WebhookProgress:
        fields = await self._store.read_hash(keys.WEBHOOK)

        def select_fields(prefix: str) -> dict[str, int]:
            names = (name for name in fields if name.startswith(prefix))
            return {name.removeprefix(prefix): int(fields[name]) for name in names}

        sequence = int(fields[SEQUENCE_FIELD]) if SEQUENCE_FIELD in fields else None
        return WebhookProgress(
            sequence, list(select_fields(PENDING_PREFIX)), select_fields(NEWEST_PREFIX)
        )

    def queue_alerts(
        self,
        writes: WriteBatch,
        sequence: int,
        alert_ids: Iterable[str],
        newest_starts_s: Mapping[str, int],
    ) -> None:
        fields = {PENDING_PREFIX + alert_id: 1 for alert_id in alert_ids}
        fields |= {NEWEST_PREFIX + name: start_s for name, start_s in newest_starts_s.items()}
        writes.set_fields(keys.WEBHOOK, {SEQUENCE_FIELD: sequence, **fields})

    def remove_pending(self, writes: WriteBatch, alert_ids: Iterable[str]) -> None:
        writes.delete_fields(keys.WEBHOOK, [PENDING_PREFIX + alert_id for alert_id in alert_ids])

    def remove_locations(self, writes: WriteBatch, locations: Iterable[str]) -> None:
        writes.delete_fields(keys.WEBHOOK, [NEWEST_PREFIX + location for location in locations])
