"""The campaign operations that the command line and the HTTP routes share."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from edge_agent.errors import HubbubError
from edge_agent.tasks import Task
from stream_processor.analytics.campaigns import review, submissions
from stream_processor.analytics.recruitment import Method, compute_worker_quality, recruit
from stream_processor.messaging.task_dispatch import send_tasks
from stream_processor.model.campaigns import (
    Campaign,
    CampaignRequest,
    Contract,
    SubmissionCounts,
    Worker,
)
from stream_processor.model.records import compute_device_key
from stream_processor.queries.devices import read_device_rows
from stream_processor.queries.export import query_results
from stream_processor.runtime.clock import SYSTEM_CLOCK, Clock
from stream_processor.settings import Settings
from stream_processor.storage.base import Store
from stream_processor.storage.history.tables import CHECK_INS, SAMPLES
from stream_processor.storage.history.view import HistoryView
from stream_processor.storage.history_reader import open_history
from stream_processor.storage.repositories.campaigns import (
    CampaignError,
    CampaignRepository,
    CampaignSnapshot,
)
from stream_processor.storage.repositories.credentials import CredentialRepository

MIN_REPUTATION = 0.3  # a worker with a lower reputation is not hired at any price


class TaskDeliveryError(HubbubError):
    """The change is stored, but the broker did not accept the workers' tasks."""


def _compute_popularity(
    view: HistoryView, campaign: Campaign, devices: list[str]
) -> dict[str, float]:
    names = {compute_device_key(device): device for device in devices}
    if campaign.asks_for == "noise":
        past = submissions.convert_samples(read_device_rows(view, SAMPLES, names), names)
    else:
        past = submissions.convert_check_ins(read_device_rows(view, CHECK_INS, names), names)
    return review.compute_popularity(campaign, past)


@dataclass(frozen=True)
class CampaignService:
    """Creates campaigns, recruits workers and reports their progress in one namespace.

    Methods that take a campaign's `name` raise `UnknownCampaignError` if it does not exist.
    """

    store: Store
    settings: Settings
    clock: Clock = SYSTEM_CLOCK

    @property
    def _repository(self) -> CampaignRepository:
        return CampaignRepository(self.store)

    def _get_time_s(self) -> float:
        return self.clock.get_time_ms() / 1000

    async def create_campaign(self, request: CampaignRequest) -> dict[str, Any]:
        """Store a new campaign, and return its summary.

        Raises:
            CampaignError: The name is in use, or the dates have passed and it is not a rehearsal.
        """
        if not request.is_accepting_workers(self._get_time_s()):
            raise CampaignError(
                "the campaign's dates have passed; for a simulated fleet, set rehearsal"
            )
        while True:
            snapshot = await self._repository.read_snapshot()
            if request.name in snapshot.campaigns:
                raise CampaignError(f"there is already a campaign called {request.name!r}")
            snapshot.campaigns[request.name] = campaign = Campaign(**dict(request))
            if await self._repository.commit_snapshot(snapshot):
                return campaign.build_summary(self._get_time_s())

    async def list_campaigns(self) -> list[dict[str, Any]]:
        """Return the summary of each campaign, sorted by name."""
        campaigns = await self._repository.read_campaigns()
        return [campaigns[name].build_summary(self._get_time_s()) for name in sorted(campaigns)]

    async def query_status(self, name: str) -> dict[str, Any]:
        """Return the summary with `offers`, and `contracts` with the crowd stage's counts."""
        return self._build_status(await self._repository.read_snapshot(), name)

    async def recruit_workers(self, name: str, method: Method = "exact") -> dict[str, Any]:
        """Hire from the open offers with the remaining budget, and send all workers their tasks.

        Returns:
            The campaign's status after the recruitment.

        Raises:
            CampaignError: The campaign has ended or is canceled.
            TaskDeliveryError: The tasks were not sent. Repeating the call sends them.
        """
        while True:
            snapshot = await self._repository.read_snapshot()
            await self._hire_workers(snapshot, snapshot.get_campaign(name), method)
            if await self._repository.commit_snapshot(snapshot):
                break
        await self._send_tasks(
            snapshot,
            name,
            "the workers are hired, but their tasks were not sent: {error}. "
            "Recruit again to send them; no worker is hired twice",
        )
        return self._build_status(snapshot, name)

    async def cancel_campaign(self, name: str) -> dict[str, Any]:
        """End a campaign early, withdraw its tasks, and return its status. `spent` is unchanged.

        Raises:
            CampaignError: The campaign has ended.
            TaskDeliveryError: The tasks were not withdrawn. Repeating the call withdraws them.
        """
        while True:
            snapshot = await self._repository.read_snapshot()
            campaign = snapshot.get_campaign(name)
            if campaign.canceled_at_s is None:
                self._check_accepting_workers(campaign)
                campaign.canceled_at_s = self._get_time_s()
            if await self._repository.commit_snapshot(snapshot):
                break
        await self._send_tasks(
            snapshot,
            name,
            "the campaign is canceled, but its tasks were not withdrawn: {error}. Cancel it again",
        )
        return self._build_status(snapshot, name)

    async def query_worker(self, device: str) -> dict[str, Any]:
        """Return the `offer` and `tasks` of `device`, and the `campaigns` that could hire it."""
        campaigns = await self._repository.read_campaigns()
        worker, offer = await self._repository.read_worker(device)
        public_fields = {"name", "asks_for", "area", "categories", "start", "end"}
        return {
            "offer": offer and offer.model_dump(exclude={"v"}),
            "tasks": [task.model_dump() for task in self._build_tasks(campaigns, worker)],
            "campaigns": [
                campaign.model_dump(mode="json", include=public_fields)
                for name, campaign in sorted(campaigns.items())
                if name not in worker.contracts
                and not campaign.rehearsal
                and campaign.is_accepting_workers(self._get_time_s())
            ],
        }

    async def query_campaign_results(self, name: str) -> tuple[dict[str, Any], pl.DataFrame]:
        """Return the summary, and the area's POIs or noise cells. Neither names a device."""
        snapshot = await self._repository.read_snapshot()
        campaign = snapshot.get_campaign(name)
        results = await query_results(self.store, self.settings, campaign.get_period())
        table = results.noise_map
        if campaign.asks_for == "pois":
            table = results.pois.filter(
                review.compute_category_mask(campaign, results.pois["category"])
            )
        return campaign.build_summary(self._get_time_s()), table.filter(
            review.compute_area_mask(campaign, table)
        )

    async def _hire_workers(
        self, snapshot: CampaignSnapshot, campaign: Campaign, method: Method
    ) -> None:
        now_s, history = self._get_time_s(), snapshot.list_campaigns_by_end()
        self._check_accepting_workers(campaign)
        prices = snapshot.get_open_prices(campaign.name)
        scores = {
            d: snapshot.workers.get(d, Worker()).compute_scores(history, now_s) for d in prices
        }
        devices = [d for d in prices if scores[d].reputation >= MIN_REPUTATION]
        if not devices:
            return
        view = await open_history(self.store)
        popularity = await asyncio.to_thread(_compute_popularity, view, campaign, devices)
        ability, reputation, past_quality = np.array([scores[d] for d in devices]).T
        quality = compute_worker_quality(
            ability, reputation, [popularity[d] for d in devices], past_quality
        )
        remaining_budget = max(campaign.budget - campaign.spent, 0)
        for index in await asyncio.to_thread(
            recruit, quality, [prices[d] for d in devices], remaining_budget, method
        ):
            device = devices[index]
            contract = Contract(price=prices[device], quality=round(quality[index], 3))
            snapshot.workers.setdefault(device, Worker()).contracts[campaign.name] = contract
            campaign.spent = min(round(campaign.spent + contract.price, 9), campaign.budget)
            campaign.workers += 1
            campaign.recruited_at_s = now_s

    def _check_accepting_workers(self, campaign: Campaign) -> None:
        if not campaign.is_accepting_workers(self._get_time_s()):
            problem = "has ended" if campaign.canceled_at_s is None else "is canceled"
            raise CampaignError(f"campaign {campaign.name!r} {problem}")

    def _build_tasks(self, campaigns: Mapping[str, Campaign], worker: Worker) -> list[Task]:
        return [
            campaigns[name].build_task(contract.price)
            for name, contract in worker.contracts.items()
            if campaigns[name].is_accepting_workers(self._get_time_s())
        ]

    async def _send_tasks(self, snapshot: CampaignSnapshot, name: str, error_template: str) -> None:
        """Publish the tasks of the campaign's workers. Invited devices poll for theirs by HTTP."""
        hired = snapshot.list_hired_devices(name)
        credentials = await CredentialRepository(self.store).find_credentials(hired)
        invited = {device for device, credential in credentials.items() if credential.is_invited}
        tasks = {
            device: self._build_tasks(snapshot.campaigns, snapshot.workers[device])
            for device in sorted(set(hired) - invited - snapshot.revoked_devices)
        }
        try:
            if tasks:
                await asyncio.to_thread(
                    send_tasks, self.settings.mqtt, self.settings.namespace, tasks
                )
        except HubbubError as error:
            raise TaskDeliveryError(error_template.format(error=error)) from None

    def _build_status(self, snapshot: CampaignSnapshot, name: str) -> dict[str, Any]:
        now_s, history, contracts = self._get_time_s(), snapshot.list_campaigns_by_end(), []
        for device in snapshot.list_hired_devices(name):
            worker = snapshot.workers[device]
            contract = worker.contracts[name]
            reputation = round(worker.compute_scores(history, now_s).reputation, 3)
            fields = {
                "price": contract.price,
                "quality": contract.quality,
                "reputation": reputation,
            }
            contracts.append(
                {"device": device, **fields, **dict(contract.counts or SubmissionCounts())}
            )
        details = {
            "offers": len(snapshot.get_open_prices(name)),
            "contracts": contracts,
            "revoked": sorted(snapshot.revoked_devices & snapshot.get_contracts(name).keys()),
        }
        return snapshot.get_campaign(name).build_summary(now_s) | details
