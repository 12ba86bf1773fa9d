"""Reading users' tensors: dumps, logs and pictures."""
