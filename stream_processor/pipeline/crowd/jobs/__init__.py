"""The crowd jobs. Each feeds one operator from the history, and publishes its results."""

from stream_processor.pipeline.crowd.context import Job
from stream_processor.pipeline.crowd.jobs.alerts import AlertJob
from stream_processor.pipeline.crowd.jobs.archive import ArchiveJob
from stream_processor.pipeline.crowd.jobs.calibration import CalibrationJob
from stream_processor.pipeline.crowd.jobs.campaigns import CampaignJob
from stream_processor.pipeline.crowd.jobs.clusters import ClusterJob
from stream_processor.pipeline.crowd.jobs.device_results import DeviceResultsJob
from stream_processor.pipeline.crowd.jobs.finalization import FinalizationJob
from stream_processor.pipeline.crowd.jobs.noise_map import NoiseMapJob
from stream_processor.pipeline.crowd.jobs.pois import PoiJob
from stream_processor.pipeline.crowd.jobs.presence import PresenceJob
from stream_processor.pipeline.crowd.jobs.public_results import PublicResultsJob
from stream_processor.pipeline.crowd.jobs.webhook import WebhookJob
from stream_processor.pipeline.crowd.jobs.zones import ZoneJob

# By the names in `model.jobs`.
JOB_TYPES: dict[str, type[Job]] = {
    "archive": ArchiveJob,
    "pois": PoiJob,
    "presence": PresenceJob,
    "clusters": ClusterJob,
    "calibration": CalibrationJob,
    "noise-map": NoiseMapJob,
    "alerts": AlertJob,
    "webhook": WebhookJob,
    "finalization": FinalizationJob,
    "campaigns": CampaignJob,
    "zones": ZoneJob,
    "device-results": DeviceResultsJob,
    "public-results": PublicResultsJob,
}
