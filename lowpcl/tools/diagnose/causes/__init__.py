"""Naming the rounding or the fault behind some bytes."""
