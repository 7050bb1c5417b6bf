"""HTML templates, scripts and styles of the dashboard and the reports."""
