"""Campaigns, offers and workers' contracts. Only offers and workers name a device."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from edge_agent.errors import HubbubError
from stream_processor.model.campaigns import Campaign, Contract, StoredOffer, Worker
from stream_processor.model.commands import OfferCommand
from stream_processor.storage import keys
from stream_processor.storage.base import Store, VersionCheck, WriteBatch
from stream_processor.storage.repositories.credentials import CredentialRepository
from stream_processor.storage.repositories.json_models import read_all_models, read_models

REVISION_FIELD = "n"


class CampaignError(HubbubError):
    """A request conflicts with the current state of the campaigns."""


class UnknownCampaignError(CampaignError):
    pass


@dataclass
class CampaignSnapshot:
    """The records of one revision. Change `campaigns` and `workers` in place, then commit it."""

    revision: int
    campaigns: dict[str, Campaign]  # by name
    offers: dict[str, StoredOffer]  # by device
    workers: dict[str, Worker]  # by device
    revoked_devices: set[str] = field(default_factory=set)  # among those with an offer or contract
    original: dict[str, dict[str, str]] = field(default_factory=dict)  # encoded, as it was read

    def get_campaign(self, name: str) -> Campaign:
        """Raises `UnknownCampaignError`."""
        if name not in self.campaigns:
            raise UnknownCampaignError(f"there is no campaign called {name!r}")
        return self.campaigns[name]

    def list_campaigns_by_end(self) -> list[Campaign]:
        return sorted(self.campaigns.values(), key=lambda campaign: (campaign.end, campaign.name))

    def list_hired_devices(self, name: str) -> list[str]:
        return sorted(device for device, worker in self.workers.items() if name in worker.contracts)

    def get_contracts(self, name: str) -> dict[str, Contract]:
        """Return the contracts of the campaign `name`, by device."""
        return {d: self.workers[d].contracts[name] for d in self.list_hired_devices(name)}

    def delete_contracts(self, name: str) -> None:
        """Delete the contracts of the campaign `name`, and the workers that have no other."""
        for device in self.list_hired_devices(name):
            del self.workers[device].contracts[name]
            if not self.workers[device].contracts:
                del self.workers[device]

    def get_open_prices(self, name: str) -> dict[str, float]:
        """Return the price of each device that the campaign `name` could still hire."""
        excluded = {*self.list_hired_devices(name), *self.revoked_devices}
        return {
            device: offer.price
            for device, offer in sorted(self.offers.items())
            if offer.campaign in (None, name) and device not in excluded
        }


class CampaignRepository:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def read_snapshot(self) -> CampaignSnapshot:
        # The revision is read first, so that any later change fails the commit.
        (revision,) = await self._store.read_fields(keys.CAMPAIGN_REVISION, [REVISION_FIELD])
        snapshot = CampaignSnapshot(
            int(revision or 0),
            await self.read_campaigns(),
            await read_all_models(self._store, keys.OFFERS, StoredOffer),
            await read_all_models(self._store, keys.WORKERS, Worker),
        )
        snapshot.revoked_devices = await CredentialRepository(self._store).find_revoked_devices(
            list(snapshot.offers | snapshot.workers)
        )
        snapshot.original = _encode_snapshot(snapshot)
        return snapshot

    async def read_campaigns(self) -> dict[str, Campaign]:
        return await read_all_models(self._store, keys.CAMPAIGNS, Campaign)

    async def read_worker(self, device: str) -> tuple[Worker, StoredOffer | None]:
        """Return the contracts of one device, and its offer if it has one."""
        workers = await read_models(self._store, keys.WORKERS, Worker, [device])
        offers = await read_models(self._store, keys.OFFERS, StoredOffer, [device])
        return workers.get(device, Worker()), offers.get(device)

    async def commit_snapshot(self, snapshot: CampaignSnapshot) -> bool:
        """Write what changed. Returns False if another change or an erasure came first."""
        return await self._commit_changes(snapshot, snapshot.revision + 1, [])

    async def commit_counts(
        self, snapshot: CampaignSnapshot, checks: Sequence[VersionCheck]
    ) -> bool:
        """Like `commit_snapshot`, with more `checks`, but a concurrent recruitment still succeeds.

        That may restore a contract's earlier counts, together with their `counted_sequence`.
        """
        return await self._commit_changes(snapshot, snapshot.revision, checks)

    async def has_workers(self) -> bool:
        return bool(await self._store.list_fields(keys.WORKERS))

    async def _commit_changes(
        self, snapshot: CampaignSnapshot, next_revision: int, checks: Sequence[VersionCheck]
    ) -> bool:
        writes = WriteBatch()
        for key, encoded in _encode_snapshot(snapshot).items():
            writes.set_fields(key, dict(encoded.items() - snapshot.original[key].items()))
            writes.delete_fields(key, snapshot.original[key].keys() - encoded.keys())
        check = VersionCheck(
            keys.CAMPAIGN_REVISION, REVISION_FIELD, snapshot.revision, next_revision
        )
        return not writes.commands or await self._store.commit(writes, [check, *checks])

    def set_offer(self, writes: WriteBatch, command: OfferCommand) -> None:
        if command.price is None:
            writes.delete_fields(keys.OFFERS, [command.device])
        else:
            offer = StoredOffer(v=1, price=command.price, campaign=command.campaign)
            writes.set_fields(keys.OFFERS, {command.device: offer.model_dump_json()})

    async def find_devices(self, devices: Sequence[str]) -> set[str]:
        """Return those `devices` that have an offer or a contract."""
        offers = await self._store.read_fields(keys.OFFERS, devices)
        workers = await self._store.read_fields(keys.WORKERS, devices)
        return {name for name, *stored in zip(devices, offers, workers, strict=True) if any(stored)}

    def erase_device(self, writes: WriteBatch, device: str) -> None:
        """The revision changes too, so that a concurrent recruitment cannot restore the device."""
        writes.delete_fields(keys.OFFERS, [device])
        writes.delete_fields(keys.WORKERS, [device])
        writes.increment_field(keys.CAMPAIGN_REVISION, REVISION_FIELD, 1)


def _encode_snapshot(snapshot: CampaignSnapshot) -> dict[str, dict[str, str]]:
    return {
        keys.CAMPAIGNS: {name: item.model_dump_json() for name, item in snapshot.campaigns.items()},
        keys.WORKERS: {name: item.model_dump_json() for name, item in snapshot.workers.items()},
    }
