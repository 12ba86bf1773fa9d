"""Judging a board's dumps, and a model's file."""
