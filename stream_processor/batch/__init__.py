"""File-to-file jobs: replay, playback, comparison, indoor flows and clustering."""
