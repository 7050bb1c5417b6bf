"""Settings of ingestion: the rate limit and the MQTT version."""

from pydantic import Field

from stream_processor.settings.section import Section


class IntakeSettings(Section):
    burst_samples: int = Field(
        100_000,
        ge=10_000,
        le=10**9,
        description="The capacity of each device's rate limit, in samples",
    )
    samples_per_s: float = Field(
        2, ge=0.01, le=1e6, description="The rate at which that capacity is refilled"
    )
    mqtt5: bool = Field(
        True,
        description="Connect the bridge with MQTT 5, which prevents loss in bursts on a "
        "Mosquitto with default settings. MQTT 3.1.1 is faster",
    )
