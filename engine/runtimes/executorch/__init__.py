"""The runtime for ExecuTorch's .pte files."""
