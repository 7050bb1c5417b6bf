"""The numbering of cluster labels."""

import numpy as np
from numpy.typing import NDArray

NOISE_LABEL = -1


def relabel_by_size(
    labels: NDArray[np.intp], weights: NDArray[np.float64 | np.intp] | None = None
) -> NDArray[np.intp]:
    """Renumber clusters from 0 by descending size, or total `weights`. Noise keeps its label."""
    sizes = np.bincount(labels + 1, weights)[1:]
    ranks = np.argsort(np.argsort(-sizes, kind="stable"))
    return np.append(ranks, NOISE_LABEL)[labels]
