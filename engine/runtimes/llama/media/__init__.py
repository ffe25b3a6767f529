"""Pictures, recordings and documents in a prompt."""
