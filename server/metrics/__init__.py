"""What /metrics reports."""
