"""Stay detection, places and trip lengths."""
