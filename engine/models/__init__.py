"""Model files: finding, describing, downloading and converting them."""
