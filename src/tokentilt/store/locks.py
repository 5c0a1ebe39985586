"""Locks that end with their process, so that a dead run never blocks another."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP)


@contextmanager
def locked(file: Path, timeout: float = 0) -> Iterator[None]:
    """Raises `filelock.Timeout` where another process holds the lock. Its own thread may take it again.

    Some network disks have no locks, and the block then runs without one. A marker file in its place would
    outlive a killed run, and no other host could tell that.
    """
    lock = FileLock(file.resolve(), is_singleton=True, fallback_to_soft=False)
    try:
        lock.acquire(timeout)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
    try:
        yield
    finally:
        lock.release()
