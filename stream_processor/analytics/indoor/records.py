"""The indoor paper's record type, and its extended distance between records."""

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from stream_processor.model.arrays import FloatArray

type IndexArray = NDArray[np.intp]


@dataclass(frozen=True)
class IndoorRecords:
    """Columns of equal length, sorted by subject and then by time.

    Attributes:
        location_m: The x and y coordinates.
        floor: An index into the list of floor names.
        time_s: The Unix time.
        subject: An index into the sorted device ids.
        attributes: One column for each attribute. For tracks, the velocity in meters per second.
        weight: The number of samples that each record represents.
    """

    location_m: FloatArray
    floor: IndexArray
    time_s: FloatArray
    subject: IndexArray
    attributes: FloatArray
    weight: IndexArray

    def __len__(self) -> int:
        return len(self.time_s)

    def __getitem__(self, rows: slice | IndexArray | NDArray[np.bool_]) -> IndoorRecords:
        return IndoorRecords(*(getattr(self, column.name)[rows] for column in fields(self)))


@dataclass(frozen=True)
class ExtendedDistance:
    """A weighted sum of the differences in location, floor, time, subject and attributes.

    The attribute term is `sqrt(1 - exp(-d²))`, so it adds at most `attribute_weight`. With the
    default weights, 1 is about the longest part of a track that interpolation can reconstruct.
    """

    weight_per_m: float = 0.1
    weight_per_s: float = 1 / 60
    floor_weight: float = 1.0
    subject_weight: float = 1.0
    attribute_weight: float = 0.2

    def __call__(self, first: IndoorRecords, second: IndoorRecords) -> FloatArray:
        """Return the distance between each record of `first` and the same row of `second`."""
        squared_difference = ((first.attributes - second.attributes) ** 2).sum(axis=1)
        distance: FloatArray = (
            self.weight_per_m * np.linalg.norm(first.location_m - second.location_m, axis=1)
            + self.floor_weight * (first.floor != second.floor)
            + self.weight_per_s * np.abs(first.time_s - second.time_s)
            + self.subject_weight * (first.subject != second.subject)
            + self.attribute_weight * np.sqrt(-np.expm1(-squared_difference))
        )
        return distance
