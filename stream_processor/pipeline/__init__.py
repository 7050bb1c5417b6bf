"""The stream runtime: the device stage, the crowd stage and the recorder."""
