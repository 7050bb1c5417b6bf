"""Detects stays in GeoLife with trackintel.

Usage: python -m benchmarks.peers.trackintel_stays GEOLIFE_DATA_DIRECTORY
"""

import sys

import trackintel

fixes, _ = trackintel.io.read_geolife(sys.argv[1])
_, stays = fixes.generate_staypoints()
print(f"Read {len(fixes):,} fixes and found {len(stays):,} stays")
