"""Hubbub's clustering methods, as scikit-learn estimators."""

from stream_processor.analytics.clustering.compact import CompactClustering
from stream_processor.analytics.clustering.haversine import HaversineDBSCAN
from stream_processor.analytics.clustering.hierarchical import HierarchicalDBSCAN

__all__ = ["CompactClustering", "HaversineDBSCAN", "HierarchicalDBSCAN"]
