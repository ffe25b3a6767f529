"""From sampled tokens to a client's events."""
