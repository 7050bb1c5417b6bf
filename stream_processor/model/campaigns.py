"""Campaigns, offers and workers. Field names, or their aliases, are the stored JSON keys."""

import math
from collections.abc import Iterable
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    field_validator,
    model_validator,
)

from edge_agent.limits import MAX_LABEL_LENGTH
from edge_agent.tasks import CAMPAIGN_PATTERN, MAX_PRICE, Area, Task
from stream_processor.model.earth import METERS_PER_DEGREE
from stream_processor.model.localtime import DAY_MS
from stream_processor.model.time_range import TimeRange

Category = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_LABEL_LENGTH)
]
CIRCLE_VERTEX_COUNT = 64
NO_SHOW_PENALTY = 3  # a contract that ends without submissions counts as this many invalid ones


class Circle(BaseModel):
    """A circular area, given by its center in degrees and its radius."""

    lat: float = Field(ge=-85, le=85)
    lon: float = Field(ge=-180, le=180)
    radius_m: float = Field(ge=1, le=200_000)

    def to_area(self) -> Area:
        """Return a polygon with `CIRCLE_VERTEX_COUNT` vertices that approximates the circle."""
        lat_radius_deg = self.radius_m / METERS_PER_DEGREE
        lon_radius_deg = lat_radius_deg / math.cos(math.radians(self.lat))
        angles_rad = [
            math.tau * index / CIRCLE_VERTEX_COUNT for index in (*range(CIRCLE_VERTEX_COUNT), 0)
        ]
        ring = [
            (
                round((self.lon + lon_radius_deg * math.cos(angle_rad) + 180) % 360 - 180, 6),
                round(self.lat + lat_radius_deg * math.sin(angle_rad), 6),
            )
            for angle_rad in angles_rad
        ]
        return Area(coordinates=[[ring]])


class CampaignRequest(BaseModel):
    """The parameters of a new campaign."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    name: str = Field(pattern=CAMPAIGN_PATTERN)
    asks_for: Literal["pois", "noise"] = "pois"
    area: Area = Field(description="A GeoJSON Polygon or MultiPolygon, or lat, lon and radius_m")
    categories: list[Category] = Field([], max_length=100, description="Empty means any")
    start: AwareDatetime
    end: AwareDatetime
    budget: float = Field(gt=0, le=MAX_PRICE)
    interval_s: float = Field(30, ge=5, le=300, description="A noise task's sampling interval")
    rehearsal: bool = Field(False, description="For a simulated fleet: the dates may be past")

    @field_validator("area", mode="before")
    @classmethod
    def _convert_to_multipolygon(cls, area: Any) -> Any:
        if isinstance(area, dict) and "radius_m" in area:
            return Circle.model_validate(area).to_area()
        if isinstance(area, dict) and area.get("type") == "Polygon":
            return {"coordinates": [area.get("coordinates")]}
        return area

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.end <= self.start:
            raise ValueError("a campaign must end after it starts")
        if self.categories and self.asks_for == "noise":
            raise ValueError("a noise campaign has no categories")
        return self

    def is_accepting_workers(self, now_s: float) -> bool:
        return self.rehearsal or now_s < self.end.timestamp()


class Campaign(CampaignRequest):
    """A stored campaign. Its totals name no device, so erasing a worker does not change them."""

    v: Literal[1] = 1
    spent: float = 0
    workers: int = 0
    recruited_at_s: float = 0
    canceled_at_s: float | None = None

    def is_accepting_workers(self, now_s: float) -> bool:
        return self.canceled_at_s is None and super().is_accepting_workers(now_s)

    def get_period(self) -> TimeRange:
        """Return the range in which submissions count, which a cancellation ends early."""
        start_s, end_s = self.start.timestamp(), self.end.timestamp()
        end_s = max(start_s, min(end_s, self.canceled_at_s or end_s))
        return TimeRange(round(start_s * 1000), round(end_s * 1000))

    def get_review_period(self) -> TimeRange:
        """Return `get_period`, with the day before and after it that count as `outside_dates`."""
        period = self.get_period()
        return TimeRange(period.start_ms - DAY_MS, period.end_ms + DAY_MS + 1)

    def build_task(self, price: float) -> Task:
        """Return the task to send to a worker who was hired at `price`."""
        return Task(
            campaign=self.name,
            asks_for=self.asks_for,
            area=self.area,
            start=self.start.timestamp(),
            end=self.end.timestamp(),
            categories=self.categories,
            interval_s=self.interval_s,
            price=price,
        )

    def build_summary(self, now_s: float) -> dict[str, Any]:
        """Return the public fields as JSON values, with the `state` at Unix time `now_s`."""
        state = "running" if now_s < self.end.timestamp() else "ended"
        if self.canceled_at_s is not None:
            state = "canceled"
        elif now_s < self.start.timestamp():
            state = "planned"
        fields = self.model_dump(mode="json", exclude={"v", "recruited_at_s", "canceled_at_s"})
        return fields | {"state": state}


class StoredOffer(BaseModel):
    """A worker's current price, for one `campaign` or, if that is None, for any."""

    v: Literal[1]
    price: float
    campaign: str | None


class SubmissionCounts(BaseModel):
    """The number of one worker's submissions to one campaign, by review outcome."""

    valid: int = 0
    incomplete: int = 0
    repeated: int = 0
    outside_area: int = 0
    outside_dates: int = 0
    agreed: int = 0  # a subset of `valid`, as is `disputed`; the rest had too few votes
    disputed: int = 0

    @property
    def submitted(self) -> int:
        """Excludes those outside the area or dates, which may belong to another campaign."""
        return self.valid + self.incomplete + self.repeated


class Contract(BaseModel):
    """One worker's engagement in one campaign. `counts` is None until the first review."""

    model_config = ConfigDict(serialize_by_alias=True)

    price: float
    quality: float  # the expected quality at recruitment
    counts: SubmissionCounts | None = Field(default=None, alias="tally")
    counted_sequence: int | None = None  # the last change batch that `counts` includes

    def add_counts(self, counts: SubmissionCounts, sequence: int) -> None:
        """Add the `counts` of the batches after `counted_sequence`, up to `sequence`."""
        totals = {name: count + getattr(self.counts, name) for name, count in counts}
        self.counts, self.counted_sequence = SubmissionCounts(**totals), sequence

    def replace_counts(self, counts: SubmissionCounts, sequence: int) -> None:
        """Adopt the `counts` of all retained submissions, unless they are lower from expiry."""
        if self.counts is None or counts.submitted >= self.counts.submitted:
            self.counts = counts
        self.counted_sequence = sequence


class WorkerScores(NamedTuple):
    """The factors of a worker's expected quality, each from 0 to 1."""

    ability: float
    reputation: float
    past_quality: float


class Worker(BaseModel):
    v: Literal[1] = 1
    contracts: dict[str, Contract] = {}  # by campaign

    def compute_scores(self, campaigns: Iterable[Campaign], now_s: float) -> WorkerScores:
        """Return the scores at Unix time `now_s`, from the contracts in `campaigns`, oldest first.

        Ability and reputation use Laplace smoothing, so both are 0.5 for a new worker.
        """
        valid = submitted = agreed = disputed = 0
        past_quality = 0.0
        for campaign in campaigns:
            contract = self.contracts.get(campaign.name)
            if contract is None or (counts := contract.counts) is None:
                continue
            valid, submitted = valid + counts.valid, submitted + counts.submitted
            agreed, disputed = agreed + counts.agreed, disputed + counts.disputed
            if counts.submitted:
                past_quality = (counts.valid - counts.disputed) / counts.submitted
            elif campaign.end.timestamp() <= now_s and campaign.canceled_at_s is None:
                submitted, past_quality = submitted + NO_SHOW_PENALTY, 0
        return WorkerScores(
            (valid + 1) / (submitted + 2), (agreed + 1) / (agreed + disputed + 2), past_quality
        )
