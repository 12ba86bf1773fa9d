"""Devices, queues, buffers and builds, and the calls that use them."""
