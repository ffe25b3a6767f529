"""Drafts, and whether they pay."""
