"""Follows the devices' residences in the history, for the jobs that must not reveal them."""

from stream_processor.analytics.poi.residence_index import LOOKBACK_DAYS, ResidenceIndex
from stream_processor.analytics.residences import ResidenceArray
from stream_processor.pipeline.crowd.context import JobInputs
from stream_processor.settings import Settings
from stream_processor.storage.history.tables import STAYS
from stream_processor.storage.history.view import ALL_DAYS, Selection


class ResidenceTracker:
    def __init__(self, settings: Settings) -> None:
        self._index = ResidenceIndex(settings.timezone)
        self._window_days, self._horizon_day = settings.retention.samples_days + LOOKBACK_DAYS, 0

    def read_changes(self, inputs: JobInputs, after_sequence: int) -> ResidenceArray | None:
        """Apply the changes after `after_sequence`. Return all residences if any has changed."""
        index, previous = self._index, self._index.residences
        if (horizon_day := inputs.today - self._window_days) > self._horizon_day:
            self._horizon_day = horizon_day
            index.expire_stays(horizon_day)
        index.erase_devices(inputs.view.list_erased_keys(after_sequence))
        days = ALL_DAYS[self._horizon_day :]
        selection = Selection(after_sequence=after_sequence, received_days=days)
        index.update_stays(*inputs.view.read_changes(STAYS, selection))
        return None if index.residences is previous else index.residences
