"""What each driver can do, and the ways around its faults."""
