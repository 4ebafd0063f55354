"""Releasing leases when a worker of `multiprocessing` ends.

Such a worker ends with `os._exit`, which skips the extension module's own exit function.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

_registered_in: int | None = None


def release_at_exit() -> None:
    """Called whenever this process opens a shared gate."""
    global _registered_in
    process = sys.modules.get("multiprocessing.process")
    if process is None or _registered_in == os.getpid():
        return
    _registered_in = os.getpid()
    from multiprocessing.util import register_after_fork

    if process.parent_process() is not None:
        _finalize_with(_release)
    else:
        # This may be a fork server's worker that is still importing, or unpickling its arguments.
        # It clears its finalizers after that, and then runs these hooks.
        register_after_fork(_release, _finalize_with)


def _finalize_with(release: Callable[[], None]) -> None:
    from multiprocessing.util import Finalize

    if _registered_in == os.getpid():
        Finalize(None, release, exitpriority=-100)


def _release() -> None:
    import threading

    from admit._native import release_all

    # The worker goes on until its other threads have ended, and they may still need their permits.
    if all(it.daemon or it is threading.current_thread() for it in threading.enumerate()):
        release_all()
