"""What is built on the library: networks, diagnosis, the course, benchmarks and the command."""
