"""The step loop. `loop.py` tells the story, and `request.py` has what it is about."""
