"""The dashboard and the HTTP API. This role appends to the log and never writes results."""
