"""The caller's process: which models are loaded, on which backend, and in which worker."""
