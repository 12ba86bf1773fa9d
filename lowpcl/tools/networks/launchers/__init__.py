"""A launcher for each kind of step that operators plan."""
