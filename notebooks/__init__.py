"""The course, as package data. `lowpcl notebooks DIR` copies it out."""
