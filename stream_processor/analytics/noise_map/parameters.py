"""The city-wide parameters of the noise map's model.

A passing phone reads: the city's level + the roads' level + the effects of its cell, block and bin
+ the hour's effect - its microphone's offset - a pocket's attenuation, if it is in one + noise.
These levels are on the scale of the average phone. `reference_db` converts them to a meter's.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_processor.analytics.noise.calibration_records import MICROPHONE_STD_DB
from stream_processor.analytics.noise_map.roads import SOURCE_COUNT
from stream_processor.analytics.noise_map.runs import find_sorted, gather_or_default
from stream_processor.model.arrays import FloatArray

# The mean daily profile of nine fixed meters in Dublin, by local hour, in whole decibels. It fills
# the hours in which no phone is outdoors.
DEFAULT_PROFILE_DB = np.array(
    [-5, -7, -8, -8, -7, -5, -2, -1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, -1, -1, -2, -3, -4], float
)
MICROPHONE_VARIANCE = MICROPHONE_STD_DB**2
# A normal distribution of levels has an energy mean this much above its mean, per dB² of variance.
ENERGY_MEAN_FACTOR = np.log(10) / 20


class Variances(NamedTuple):
    """The variance in dB² of each random term of the model."""

    cell: float = 16.0
    block: float = 9.0
    bin: float = 6.0
    noise: float = 9.0


DEFAULT_VARIANCES = Variances()
DEFAULT_VARIANCES_WITH_ROADS = Variances(cell=4.0, block=4.0, bin=4.0)
DEFAULT_POCKET_SHARE = 0.2


class Offsets(NamedTuple):
    """The decibels to add to each device's readings, with their variances. Sorted by device."""

    devices: NDArray[np.uint64] = np.empty(0, np.uint64)
    offsets_db: FloatArray = np.empty(0)
    variances: FloatArray = np.empty(0)

    def get_offsets_db(self, devices: NDArray[np.uint64]) -> FloatArray:
        return gather_or_default(self.offsets_db, find_sorted(self.devices, devices), 0.0)

    def get_variances(self, devices: NDArray[np.uint64]) -> FloatArray:
        indices = find_sorted(self.devices, devices)
        return gather_or_default(self.variances, indices, MICROPHONE_VARIANCE)

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> Offsets:
        return cls(*(column.to_numpy() for column in frame))

    def to_frame(self) -> pl.DataFrame:
        return pl.DataFrame(dict(zip(("device", "offset_db", "variance"), self, strict=True)))

    def drop_devices(self, devices: NDArray[np.uint64]) -> Offsets:
        is_kept = ~np.isin(self.devices, devices)
        return Offsets(self.devices[is_kept], self.offsets_db[is_kept], self.variances[is_kept])


@dataclass(frozen=True)
class MapModel:
    """The fitted parameters. The defaults describe a city without observations.

    Attributes:
        city_db: The mean level in a daytime hour, less the roads' level.
        gains_db: The correction of each road class's default level, and of the background's.
        profile_db: The effect of each local hour.
        profile_weights: The precision in 1/dB² that the observations of each local hour have.
        device_count: The number of phones whose average is the scale.
        reference_db: The bias that the average phone has against the reference meters, negated.
        reference_variance: Its variance, which every level shares.
        reference_weight: The precision of `reference_db` that the open observations give.
    """

    city_db: float = 60.0
    city_variance: float = 400.0
    variances: Variances = DEFAULT_VARIANCES
    pocket_share: float = DEFAULT_POCKET_SHARE
    gains_db: FloatArray = field(default_factory=lambda: np.zeros(SOURCE_COUNT))
    profile_db: FloatArray = field(default_factory=DEFAULT_PROFILE_DB.copy)
    profile_weights: FloatArray = field(default_factory=lambda: np.zeros(24))
    offsets: Offsets = field(default_factory=Offsets)
    device_count: int = 0
    reference_db: float = 0.0
    reference_variance: float = 0.0
    reference_weight: float = 0.0


def create_default_model(*, has_roads: bool) -> MapModel:
    if has_roads:
        return MapModel(city_db=0.0, city_variance=25.0, variances=DEFAULT_VARIANCES_WITH_ROADS)
    return MapModel()
