"""What `lowpcl logger` copies to a board, so that it prints a log for `verify`."""
