"""A bounded cache on disk for what is slow to make again. It is never inside a model's folder."""

from __future__ import annotations

import contextlib
import hashlib
import os
import uuid
from pathlib import Path

LIMIT_BYTES = 2 << 30
_SUFFIX = ".tftrt_dyn_cache"


def _path(key: str) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tftrt_dyn")
    return Path(os.environ.get("TFTRT_DYN_CACHE_DIR") or default, hashlib.sha256(key.encode()).hexdigest() + _SUFFIX)


def read(key: str) -> bytes:
    """Empty if the entry is missing or damaged."""
    try:
        stored = _path(key).read_bytes()
    except OSError:
        return b""
    with contextlib.suppress(OSError):
        os.utime(_path(key))
    return stored[32:] if hashlib.sha256(stored[32:]).digest() == stored[:32] else b""


def write(key: str, contents: bytes | memoryview) -> None:
    """Does nothing on a read-only or full disk: the cache only saves time."""
    path = _path(key)
    if memoryview(contents).nbytes >= LIMIT_BYTES:  # It would push out every other entry, and then itself.
        return
    with contextlib.suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        # With the cache's own suffix, the leftover of a killed process is evicted like any entry.
        partial = path.with_name(uuid.uuid4().hex + _SUFFIX)
        try:
            with partial.open("xb") as file:
                file.write(hashlib.sha256(contents).digest())
                file.write(contents)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        total = 0
        for entry in sorted(path.parent.glob("*" + _SUFFIX), key=os.path.getmtime, reverse=True):
            total += entry.stat().st_size
            if total > LIMIT_BYTES:
                entry.unlink()
