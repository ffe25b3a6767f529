"""The step loop, and the decisions that it makes."""
