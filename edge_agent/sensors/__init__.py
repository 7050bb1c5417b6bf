"""Hardware sensors. The microphone needs the `sensors` extra."""
