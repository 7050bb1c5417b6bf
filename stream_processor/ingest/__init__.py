"""Validates devices' messages, from MQTT or HTTP, and appends them to the event log."""

from stream_processor.ingest.bridge import run_bridge
from stream_processor.ingest.rate_limiter import RateLimiter
from stream_processor.ingest.validation import ValidationResult, append_to_log, validate_message

__all__ = ["RateLimiter", "ValidationResult", "append_to_log", "run_bridge", "validate_message"]
