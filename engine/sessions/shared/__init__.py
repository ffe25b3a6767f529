"""The store that several machines share: a second tier behind the state folder.

It is a cache, so losing any part of it costs only time. docs/internals/shared-store.md has the
reasoning, and docs/reference/session-format.md the layout.
"""
