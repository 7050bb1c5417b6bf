"""The device stage: one owner per partition turns log records into per-device results."""
