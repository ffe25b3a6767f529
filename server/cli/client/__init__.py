"""How a command reaches the engine: in its own process, or through the running server."""
