"""The approximate output head. Serving imports only `approximate`, which needs no numpy."""
