"""Merges the contracts that different generations made."""

from deploy.redis_recovery.image import NamespaceImage
from stream_processor.model.campaigns import Worker
from stream_processor.storage.base import WriteBatch
from stream_processor.storage.keys import CAMPAIGNS, OFFERS, WORKERS
from stream_processor.storage.repositories.campaigns import CampaignRepository


async def merge_worker(
    image: NamespaceImage, device: str, record: bytes, *, was_erased: bool
) -> None:
    """Store the worker `record` of `device`, keeping its contracts for other campaigns."""
    (stored,) = await image.store.read_fields(WORKERS, [device])
    (offer,) = await image.store.read_fields(OFFERS, [device])
    if was_erased and not (stored or offer):
        return  # the record derives from the base snapshot, which predates the erasure
    writes, worker = WriteBatch(), Worker.model_validate_json(record)
    if stored:
        worker.contracts = Worker.model_validate_json(stored).contracts | worker.contracts
    writes.set_fields(WORKERS, {device: worker.model_dump_json()})
    await image.apply_writes(writes)


async def update_campaign_totals(image: NamespaceImage) -> None:
    """Raise `spent` and `workers` of each campaign that recruited in several generations."""
    writes, snapshot = WriteBatch(), await CampaignRepository(image.store).read_snapshot()
    workers = snapshot.workers.values()
    for name, campaign in snapshot.campaigns.items():
        prices = [worker.contracts[name].price for worker in workers if name in worker.contracts]
        campaign.spent = max(campaign.spent, round(sum(prices), 9))
        campaign.workers = max(campaign.workers, len(prices))
        writes.set_fields(CAMPAIGNS, {name: campaign.model_dump_json()})
    await image.apply_writes(writes)
