"""The OpenCL back end: devices, program building, memory, and a launcher per kernel family."""
