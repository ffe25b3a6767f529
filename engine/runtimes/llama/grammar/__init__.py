"""What a reply must look like, as grammars and their parsers."""
