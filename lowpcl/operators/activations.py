"""Functions of one tensor, element by element, as runtimes compute them."""
