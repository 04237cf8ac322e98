"""Observations to steps: runs, lanes, pairing, duplicates and handoffs."""
