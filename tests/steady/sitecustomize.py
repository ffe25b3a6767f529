"""Every process of a test runs this at its start. It keeps the machine's speed out of a worker.

A restore gives way to a prefill once it is 0.2 s behind one, as it can be on any busy machine. So
here no time passes for it. tests/engine/sessions/cache/test_threads.py tests the giving way.
Likewise for a fetch from the shared store, and tests/engine/sessions/shared/test_faults.py.
"""

import sys

if "keepwarm.engine.worker" in sys.orig_argv:
    from types import SimpleNamespace

    from keepwarm.engine.sessions.cache import restore, shared

    restore.time = SimpleNamespace(monotonic=lambda: 0.0)
    shared.PATIENCE = 30.0
