"""Comparing runtimes with each other, and with the float model."""
