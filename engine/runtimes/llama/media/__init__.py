"""Images and audio in a prompt."""
