"""Hubbub's public Python API. The imports are lazy, so that the command line starts quickly."""

lazy import hubbub.cluster as cluster
lazy from edge_agent.errors import HubbubError
lazy from hubbub.analysis import analyze
lazy from stream_processor.analytics.device.frames import classify_environment, detect_stays
lazy from stream_processor.analytics.recruitment import recruit
lazy from stream_processor.formats import read
lazy from stream_processor.settings import Settings
lazy from stream_processor.views.client import Client

__all__ = [
    "Client",
    "HubbubError",
    "Settings",
    "analyze",
    "classify_environment",
    "cluster",
    "detect_stays",
    "read",
    "recruit",
]
