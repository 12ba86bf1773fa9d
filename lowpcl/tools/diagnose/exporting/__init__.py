"""Test vectors and testbenches."""
