"""What a chat has been told stays as it was first rendered, and what is new is told where it arose.

A chat's *transcript* has its opening as it first was (tools, clocks, the template's date), and the
*notes* that later messages were given. A request that continues it is rendered from that, and
whatever else is true by now is told in a note before the newest message.

    exact   tells only the template's date
    auto    also tools, and clocks that have moved on with the server's
    loose   also any other clock, and keeps the turns and reminders that the client has dropped

This works on messages alone, and moves no rows. So it works for recurrent state too, nothing is
written twice, and every row is still exactly that of the tokens before it. Moved rows would carry
the text that used to precede them: that harms recall, and keeps an edited message alive.

A server cannot see a change to a message that is no longer sent, and cannot tell deleting the
first one that is sent from dropping it. A dropped turn's pictures are not kept, so it ends reuse.
"""
