"""The graph of a network, its plans and runners, and a folder for each file format."""
