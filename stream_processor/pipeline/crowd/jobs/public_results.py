"""The job that copies the items of the public views to the topic `public-results`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import get_args, override

from pydantic import BaseModel
from pydantic_core import to_json

from stream_processor.model.views import View
from stream_processor.pipeline.crowd.context import Step
from stream_processor.pipeline.crowd.topic_job import TopicJob
from stream_processor.settings import Settings
from stream_processor.storage.base import STREAM_START_ID
from stream_processor.storage.repositories.public_views import PublicViewRepository
from stream_processor.views.client import ChangeEvent

MAX_ITEMS_PER_STEP = 2000
MAX_WINDOWS_PER_STEP = 20  # an item of the view `noise` has all the clusters of a window


class _ItemKey(BaseModel):
    view: View
    id: str


class PublicResultsJob(TopicJob):
    """A group is one item, named `VIEW/ID`, and has one row."""

    topic_suffix = "public-results"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._stream_id, self._event_number = STREAM_START_ID, 0

    @override
    async def start(self, step: Step) -> None:
        await super().start(step)
        self._has_listed_all_groups = False  # Redis may have lost its last writes

    @override
    def format_key(self, group: str, row_id: int) -> bytes:
        view, _, item_id = group.partition("/")
        return to_json({"view": view, "id": item_id})

    @override
    def parse_key(self, key: bytes) -> tuple[str, int]:
        parsed = _ItemKey.model_validate_json(key)
        return f"{parsed.view}/{parsed.id}", 0

    @override
    def estimate_cost(self, group: str) -> float:
        return 1 / (MAX_WINDOWS_PER_STEP if group.startswith("noise/") else MAX_ITEMS_PER_STEP)

    @override
    async def find_stale_groups(
        self, step: Step, *, is_reset: bool, is_final: bool
    ) -> Iterable[str]:
        repository, groups = PublicViewRepository(step.context.store), list[str]()
        if is_reset:
            self._stream_id, self._event_number = STREAM_START_ID, 0
        for stream_id, entry in await repository.read_changes(self._stream_id, 0):
            event = ChangeEvent.model_validate_json(entry)
            is_reset |= event.seq != self._event_number + 1  # the stream was trimmed
            self._stream_id, self._event_number = stream_id, event.seq
            if not is_reset:
                groups += (f"{event.view}/{item_id}" for item_id in (*event.put, *event.delete))
        if is_reset:
            groups += self._digests.list_groups()
            for view in get_args(View):
                groups += [f"{view}/{item_id}" for item_id in await repository.list_ids(view)]
        return groups

    @override
    async def compute_values(
        self, step: Step, groups: Sequence[str]
    ) -> Mapping[str, Mapping[int, bytes]]:
        repository, ids_by_view = PublicViewRepository(step.context.store), defaultdict(list)
        for group in groups:
            view_name, _, item_id = group.partition("/")
            ids_by_view[view_name].append(item_id)
        values = {}
        for view in get_args(View):
            if ids := ids_by_view[view]:
                for item_id, item in zip(ids, await repository.read_items(view, ids), strict=True):
                    if item is not None:
                        values[f"{view}/{item_id}"] = {0: item}
        return values
