"""Conversations' KV caches on disk."""
