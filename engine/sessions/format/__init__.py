"""The bytes and the names of the stored files. Both processes use it."""
