"""keepwarm's own routes: health, metrics and sessions."""
