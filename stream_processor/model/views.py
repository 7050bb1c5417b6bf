"""The names and the format version of the public views."""

from typing import Literal

View = Literal["pois", "cells", "noise", "alerts", "zones"]
# The city's views, whose coordinates are degrees. Those of `zones` are a site's meters.
VIEWS: tuple[View, ...] = ("pois", "cells", "noise", "alerts")
PUBLIC_VERSION = 1
