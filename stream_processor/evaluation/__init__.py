"""Evaluations of Hubbub's algorithms against baselines, for `hubbub evaluate`."""
