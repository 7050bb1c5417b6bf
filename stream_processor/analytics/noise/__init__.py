"""Noise analytics: clusters, microphone calibration and alerts."""

from stream_processor.analytics.noise.alerts import ALERT_COLUMNS, AlertDetector
from stream_processor.analytics.noise.calibration import build_calibration_table, solve_calibrations
from stream_processor.analytics.noise.calibration_records import CALIBRATION_DTYPE, NO_CALIBRATIONS
from stream_processor.analytics.noise.clusters import (
    CLUSTER_DTYPE,
    build_cluster_table,
    find_clusters,
)
from stream_processor.analytics.noise.colocation import COLOCATION_DTYPE, find_colocations
from stream_processor.analytics.noise.device_windows import SLOT_MS

__all__ = [
    "ALERT_COLUMNS",
    "CALIBRATION_DTYPE",
    "CLUSTER_DTYPE",
    "COLOCATION_DTYPE",
    "NO_CALIBRATIONS",
    "SLOT_MS",
    "AlertDetector",
    "build_calibration_table",
    "build_cluster_table",
    "find_clusters",
    "find_colocations",
    "solve_calibrations",
]
