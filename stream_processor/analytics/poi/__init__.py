"""Points of interest (POIs), updated incrementally from stays and check-ins."""

from stream_processor.analytics.poi.ids import resolve_poi_id
from stream_processor.analytics.poi.index import POI_COLUMNS, PoiIndex

__all__ = ["POI_COLUMNS", "PoiIndex", "resolve_poi_id"]
