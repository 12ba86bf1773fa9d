"""Working out one result, step by step."""
