"""The settings, as flags, variables and a TOML file."""
