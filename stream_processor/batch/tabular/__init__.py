"""Clustering of arbitrary tables for `hubbub cluster`, with scores and explanations."""
