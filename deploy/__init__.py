"""Configures and starts the servers of a deployment, with or without Docker."""
