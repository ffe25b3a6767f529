"""The worker's side: it finds, restores and writes a model's stored KV."""
