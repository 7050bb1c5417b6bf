"""Every key of a namespace, relative to its prefix. Only this package uses them.

docs/redis.md describes the public keys, and docs/storage.md the others.
"""

from stream_processor.model.views import View


def build_prefix(namespace: str) -> str:
    """Return the prefix of the namespace's keys. The braces keep them on one cluster node."""
    return f"hubbub:{{{namespace}}}:"


def build_view_key(view: View) -> str:
    return f"public:{view}"


PUBLIC_META = "public:meta"
CHANGES = "public:changes"
POI_POSITIONS = "public:geo:pois"
LOUDEST_CELLS = "public:rank:loudest"
BUSIEST_POIS = "public:rank:busiest"
SERIES = "public:series:"  # a prefix

META = "private:meta"
OFFSETS = "private:offsets"
PROGRESS = "private:progress"
COUNTERS = "private:counters"
GAP_COUNTERS = "private:gaps:counters"
RECENT_GAPS = "private:gaps:recent"
RETENTION_DAYS = "private:swept"
EXPIRED_DAYS = "private:expired:range"
ERASURE_CUTOFFS = "private:erased"
PENDING_ERASURES = "private:erasures:pending"
APPLIED_ERASURES = "private:erasures:applied"
DEFERRED_SAMPLES = "private:deferred"
CHANGE_BATCHES = "private:changes"
SEQUENCE = "private:sequence"
REVISIONS = "private:revisions"
INDEXED_VIEWS = "private:indexes"
SERIES_CELLS = "private:indexes:series"
JOB_FENCES = "private:jobs:fences"
JOB_PROGRESS = "private:jobs:progress"
POI_IDS = "private:pois"
WEBHOOK = "private:webhook"
CALIBRATION = "private:calibration"
CALIBRATION_OVERRIDES = "private:pins"
FINALIZATION = "private:finalization"
MAP_RESULTS = "private:map"
MAP_INTERVALS = "private:map:intervals"
CAMPAIGNS = "private:campaigns"
OFFERS = "private:campaigns:offers"
WORKERS = "private:campaigns:workers"
CAMPAIGN_REVISION = "private:campaigns:revision"
CREDENTIALS = "private:credentials"
INVALID_ACCOUNTS = "private:credentials:invalid"
CREDENTIAL_META = "private:credentials:meta"
INVITATIONS = "private:invitations"
FLOOR_PLANS = "private:floor-plans"
RECEIPT_TIMES = "private:received"
CONSENTS = "private:consents"
CONSENT_TEXTS = "private:consents:texts"

# The archive copies these hashes to disk. A write to one gives it a new entry in REVISIONS.
# Commands and routes write the operator's, also while Redis lacks the namespace.
OPERATOR_HASHES = frozenset(
    {
        CAMPAIGNS,
        WORKERS,
        CREDENTIALS,
        INVALID_ACCOUNTS,
        CREDENTIAL_META,
        PENDING_ERASURES,
        INVITATIONS,
        FLOOR_PLANS,
        CONSENTS,
        CONSENT_TEXTS,
    }
)
DURABLE_HASHES = OPERATOR_HASHES | {
    META,
    COUNTERS,
    GAP_COUNTERS,
    RETENTION_DAYS,
    EXPIRED_DAYS,
    ERASURE_CUTOFFS,
    APPLIED_ERASURES,
    DEFERRED_SAMPLES,
    POI_IDS,
    WEBHOOK,
    CALIBRATION,
    CALIBRATION_OVERRIDES,
    FINALIZATION,
    OFFERS,
}
# Version checks write these, which leaves no revision. The archive copies them every time.
FENCED_HASHES = frozenset({META, OFFSETS, CAMPAIGN_REVISION, CREDENTIAL_META})
VERSION_HASHES = SEQUENCE, REVISIONS

LOG = "log:records"
LOG_LEASE = "log:lease"
DEAD_LETTERS = "log:dead-letters"


def build_states_key(partition: int) -> str:
    return f"private:states:{partition}"


def build_job_lease_key(job: str) -> str:
    return f"private:lease:{job}"
