"""Make a folder appear whole or not at all."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from tftrt_dyn.errors import ConversionError
from tftrt_dyn.graph.saved_model import is_saved_model

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def check_destination(source: Path, given: str | os.PathLike[str], overwrite: bool) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise ConversionError(f"The output must be the path of a folder to write, not a {type(given).__name__}.")
    destination = Path(given).expanduser().resolve()
    if destination.is_relative_to(source.resolve()) or source.resolve().is_relative_to(destination):
        raise ConversionError(f"The output {given} overlaps the source {source}, which is never changed. Pick another.")
    if destination.exists() and not (destination.is_dir() and not any(destination.iterdir())):
        if not is_saved_model(destination):
            raise ConversionError(
                f"{given} exists and is not a SavedModel, so it is not replaced. Pick another output."
            )
        if not overwrite:
            raise ConversionError(f"{given} exists. Pass overwrite=True (--overwrite) to replace it.")
    return destination


@contextlib.contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """A hidden folder in `parent`, removed at the end unless it has been renamed, as are parents made for nothing."""
    folder = parent / f".tftrt_dyn-{uuid.uuid4().hex}"
    missing = [path for path in folder.parents if not os.path.lexists(path)]
    try:
        folder.mkdir(parents=True)
        yield folder
    except OSError as error:
        raise ConversionError(f"Cannot write the output in {parent}: {error}. Nothing was changed.") from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            for path in missing:
                path.rmdir()


def publish(folder: Path, destination: Path, overwrite: bool) -> None:
    """Rename `folder` to `destination`. What it replaces is left at `folder`."""
    for path in [*folder.rglob("*"), folder]:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    if not (overwrite and is_saved_model(destination)):
        folder.rename(destination)
    elif ctypes.CDLL(None, use_errno=True).renameat2(
        _AT_FDCWD, bytes(folder), _AT_FDCWD, bytes(destination), _RENAME_EXCHANGE
    ):
        if (code := ctypes.get_errno()) != errno.EINVAL:
            raise OSError(code, os.strerror(code), os.fspath(destination))
        # Network file systems cannot swap. The old model is whole at every step, for a moment under another name.
        old = destination.rename(folder.with_suffix(".old"))
        folder.rename(destination)
        old.rename(folder)
