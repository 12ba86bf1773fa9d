"""What a network does on a chip with fewer bits, and which layer can least afford them."""
