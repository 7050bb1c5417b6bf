"""Analysis of indoor positions in meters: tracks, zones, and the flows between zones."""
