"""What runs a model: the protocol, and its implementations over llama.cpp and ExecuTorch."""
