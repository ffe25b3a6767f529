"""What applies to every request: access, limits, errors, JSON and the log."""
