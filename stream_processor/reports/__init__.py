"""Self-contained HTML reports, which embed their scripts and data and open without a network."""

from stream_processor.reports.city import write_city_report

__all__ = ["write_city_report"]
