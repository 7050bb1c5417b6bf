"""The names of the crowd stage's jobs. Each has its own lease, so it can have its own process."""

RESULT_TOPIC_JOBS = ("device-results", "public-results")  # each writes the Kafka topic of its name
JOB_NAMES = (
    "archive",
    "pois",
    "presence",
    "clusters",
    "calibration",
    "noise-map",
    "alerts",
    "webhook",
    "finalization",
    "campaigns",
    "zones",
    *RESULT_TOPIC_JOBS,
)
