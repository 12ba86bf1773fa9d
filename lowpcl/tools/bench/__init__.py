"""Timing, peers, tuning and result files."""
