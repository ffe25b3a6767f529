"""`reuse = "loose"`: a chat whose beginning has moved goes on from what the model was given before.

This works on messages alone, and moves no rows. So it works for recurrent state too, nothing is
written twice, and every row is still exactly that of the tokens before it. Moved rows would carry
the text that used to precede them: that harms recall, and keeps an edited message alive.

A server cannot see a change to a message that is no longer sent, and cannot tell deleting the
first one that is sent from dropping it. A dropped turn's pictures are not kept, so it ends reuse.
"""
