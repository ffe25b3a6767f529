"""Requests, events, errors, settings and status: plain data that imports nothing else of ours."""
