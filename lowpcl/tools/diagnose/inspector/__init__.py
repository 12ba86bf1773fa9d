"""One widget from a whole network down to one byte."""
