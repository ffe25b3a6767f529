"""The llama.cpp runtime. Only a worker process imports this."""
