"""The job that counts hired workers' submissions into their contracts.

Samples are counted once, as they arrive, so a count outlasts `retention.archive_days`. A contract
stores its counts together with the sequence number that they include. So the job needs no
checkpoint, and any stored version of a contract can be continued.

A check-in's verdict depends on other devices' later votes. Check-ins are retained as results, so
they are reviewed again whenever one arrives that concerns the campaign.
"""

import asyncio
from collections import defaultdict
from typing import override

import polars as pl

from stream_processor.analytics.campaigns import review, submissions
from stream_processor.model.campaigns import Campaign, Contract, SubmissionCounts
from stream_processor.model.localtime import DAY_MS
from stream_processor.model.records import compute_device_key
from stream_processor.pipeline.crowd.context import Job, Step
from stream_processor.settings import Settings
from stream_processor.storage.history.tables import CHECK_INS, SAMPLES
from stream_processor.storage.history.view import HistoryView, Selection
from stream_processor.storage.repositories.campaigns import CampaignSnapshot

# A contract's campaign, device and `counted_sequence`.
type ContractVersion = tuple[str, str, int | None]


class CampaignJob(Job):
    periodic_interval_s = 5

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._is_outdated = True
        # Up to these sequence numbers there is nothing to add, which is not worth a write.
        self._checked_sequences: dict[ContractVersion, int] = {}

    @override
    async def apply_changes(self, step: Step) -> None:
        self._is_outdated = True

    @override
    def has_periodic_work(self) -> bool:
        return self._is_outdated

    @override
    async def run_periodic_step(self, step: Step) -> None:
        repository, view = step.context.repositories.campaigns, step.inputs.view
        if not await repository.has_workers():
            self._is_outdated, self._checked_sequences = False, {}
            return
        snapshot = await repository.read_snapshot()
        await asyncio.to_thread(self._update_contracts, snapshot, view, step.now_ms)
        if await repository.commit_counts(snapshot, step.context.namespace.build_checks()):
            self._is_outdated = False
            self._checked_sequences = {
                (name, device, contract.counted_sequence): view.sequence
                for device, worker in snapshot.workers.items()
                for name, contract in worker.contracts.items()
            }

    @override
    def can_checkpoint(self) -> bool:
        return False

    def _update_contracts(self, snapshot: CampaignSnapshot, view: HistoryView, now_ms: int) -> None:
        campaigns, retention = snapshot.list_campaigns_by_end(), self.settings.retention
        for index, campaign in enumerate(campaigns):
            contracts = snapshot.get_contracts(campaign.name)
            last_use_s = max(campaign.end.timestamp(), campaign.recruited_at_s)
            age_days = (now_ms - last_use_s * 1000) / DAY_MS
            if age_days > retention.results_days:
                snapshot.delete_contracts(campaign.name)
            elif campaign.asks_for == "noise":
                self._count_samples(campaign, contracts, view)
            elif age_days < retention.poi_days and self._needs_review(campaign, contracts, view):
                reputations = {
                    device: worker.compute_scores(campaigns[:index], now_ms / 1000).reputation
                    for device, worker in snapshot.workers.items()
                }
                names = {compute_device_key(device): device for device in snapshot.workers}
                check_ins = submissions.convert_check_ins(view.read_rows(CHECK_INS), names)
                counts = review.count_submissions(campaign, list(contracts), check_ins, reputations)
                for device, contract in contracts.items():
                    contract.replace_counts(counts[device], view.sequence)

    def _group_by_sequence(
        self, campaign: Campaign, contracts: dict[str, Contract]
    ) -> dict[int, list[str]]:
        """Group the devices by the sequence number after which their rows are new."""
        groups = defaultdict(list)
        for device, contract in contracts.items():
            version = campaign.name, device, contract.counted_sequence
            checked = self._checked_sequences.get(version, 0)
            groups[max(checked, contract.counted_sequence or 0)].append(device)
        return groups

    def _count_samples(
        self, campaign: Campaign, contracts: dict[str, Contract], view: HistoryView
    ) -> None:
        for sequence, devices in self._group_by_sequence(campaign, contracts).items():
            names = {compute_device_key(device): device for device in devices}
            selection = Selection(
                period=campaign.get_review_period(),
                device_keys=names,
                after_sequence=sequence,
                last_sequence=view.sequence,
            )
            samples = submissions.convert_samples(view.read_rows(SAMPLES, selection), names)
            for device, counts in review.count_submissions(campaign, devices, samples, {}).items():
                contract = contracts[device]
                if contract.counted_sequence is None:
                    contract.replace_counts(counts, view.sequence)
                elif counts != SubmissionCounts():
                    contract.add_counts(counts, view.sequence)

    def _needs_review(
        self, campaign: Campaign, contracts: dict[str, Contract], view: HistoryView
    ) -> bool:
        """Return whether a contract is new, or a new check-in is a worker's or may be a vote."""
        if not contracts or any(item.counted_sequence is None for item in contracts.values()):
            return bool(contracts)
        sequence = min(self._group_by_sequence(campaign, contracts))
        names = {compute_device_key(device): device for device in contracts}
        rows = view.read_rows(CHECK_INS, Selection(after_sequence=sequence))
        new = submissions.convert_check_ins(rows, names)
        is_near = review.compute_vote_mask(campaign, new)
        return not new.filter(is_near | pl.col("device").is_in(list(contracts))).is_empty()
