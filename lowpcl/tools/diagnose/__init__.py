"""Why two results differ: explain, identify, probe, diff and export."""
