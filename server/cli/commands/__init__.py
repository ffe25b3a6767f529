"""One module for each command. Its `register` adds the command to the parser."""
