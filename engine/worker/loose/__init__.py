"""`reuse = "loose"`: a chat whose beginning has moved goes on from what the model was given before.

This works on messages alone. Every row of KV is still exactly that of the tokens before it.
"""
