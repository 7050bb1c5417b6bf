"""The wire protocol's limits on size and nesting, and the lifetime of invitations."""

MAX_LABEL_LENGTH = 200
MAX_INDOOR_M = 1e8  # loggers write huge values for "no fix"
MAX_BATCH_SAMPLES = 5_000
MAX_MESSAGE_BYTES = 2 * 1024 * 1024
MAX_NESTING = 32
DEFAULT_INVITATION_DAYS, MAX_INVITATION_DAYS = 14, 400
