"""Sequences, and their way from and to the disk."""
