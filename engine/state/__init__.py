"""The state folder: its lock, how its files are written, and the small JSON files in it."""
