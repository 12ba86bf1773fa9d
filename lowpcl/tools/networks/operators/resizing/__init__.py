"""Operators that resize images."""
