"""The approximate output head. Serving needs only `file` and `approximate`, and so no numpy."""
