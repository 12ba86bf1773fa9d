"""Exercises, checks of a student's kernel, and what else the notebooks need."""
