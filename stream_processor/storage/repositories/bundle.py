"""The repositories that the stages share, and the operations on a device that span them."""

from collections.abc import Sequence

from stream_processor.model.records import compute_device_key
from stream_processor.storage.base import Store, WriteBatch
from stream_processor.storage.repositories.campaigns import CampaignRepository
from stream_processor.storage.repositories.change_stream import ChangeStreamRepository
from stream_processor.storage.repositories.deferred_samples import DeferredSampleRepository
from stream_processor.storage.repositories.device_activity import DeviceActivityRepository
from stream_processor.storage.repositories.device_states import DeviceStateRepository
from stream_processor.storage.repositories.durable_hashes import DurableHashRepository
from stream_processor.storage.repositories.erasures import ErasureRepository
from stream_processor.storage.repositories.invitations import InvitationRepository
from stream_processor.storage.repositories.jobs import JobRepository
from stream_processor.storage.repositories.namespace import NamespaceRepository
from stream_processor.storage.repositories.noise import NoiseRepository
from stream_processor.storage.repositories.status import StatusRepository


class Repositories:
    """The repositories of one namespace, whose log has `partition_count` partitions."""

    def __init__(self, store: Store, partition_count: int) -> None:
        self.activity = DeviceActivityRepository(store)
        self.campaigns = CampaignRepository(store)
        self.changes = ChangeStreamRepository(store)
        self.deferred = DeferredSampleRepository(store)
        self.durable = DurableHashRepository(store)
        self.erasures = ErasureRepository(store)
        self.jobs = JobRepository(store)
        self.invitations = InvitationRepository(store)
        self.noise = NoiseRepository(store)
        self.states = DeviceStateRepository(store, partition_count)
        self.status = StatusRepository(store)

    @classmethod
    async def open(cls, store: Store) -> Repositories:
        """Read the namespace's partition count. Without a namespace, every repository is empty."""
        namespace = await NamespaceRepository(store).find_namespace()
        return cls(store, namespace.partition_count if namespace else 1)

    def erase_device(self, writes: WriteBatch, device: str) -> None:
        """Delete what Redis has under the device's name or key. A change batch erases the rest."""
        self.states.delete_state(writes, device)
        self.noise.erase_device(writes, device)
        self.activity.erase_device(writes, device)
        self.campaigns.erase_device(writes, device)
        self.invitations.erase_device(writes, device)

    async def find_devices(self, devices: Sequence[str]) -> set[str]:
        """Return those `devices` that have any data here, or that were erased."""
        device_keys = {
            *(await self.noise.read_state()).overrides_db,
            *(await self.erasures.read_index()).cutoffs_ms,
        }
        return {
            *set(await self.states.list_devices()).intersection(devices),
            *await self.activity.find_devices(devices),
            *await self.campaigns.find_devices(devices),
            *await self.invitations.find_devices(devices),
            *(device for device in devices if compute_device_key(device) in device_keys),
        }
