"""`tune`, `bench` and `doctor`, which sit above the engine and use it."""
