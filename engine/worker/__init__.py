"""A model's process."""
