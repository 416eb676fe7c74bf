"""Decides which calls may run, runs them and records the outcome. Start at `pipeline.py`."""
