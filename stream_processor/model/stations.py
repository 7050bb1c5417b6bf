"""The device keys of the stations: fixed outdoor meters that the operator has registered."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from stream_processor.model.records import compute_device_key


def compute_station_keys(names: Iterable[str]) -> NDArray[np.uint64]:
    """Return the device key of each of `names`, such as those in `stations.public`."""
    return np.array([compute_device_key(name) for name in names], np.uint64)
