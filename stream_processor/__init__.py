"""Everything between the broker and a dashboard."""
