"""Samples from .npz and .npy files. Nothing is unpickled."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tftrt_dyn.errors import ConversionError
from tftrt_dyn.samples import MOST_SAMPLE_BYTES


def read_sample_files(given: Sequence[str]) -> Iterator[Any] | None:
    """One feed for each file, read when it is needed. None if there are no files."""
    files = [file for each in given for file in _files(Path(each).expanduser())]
    return map(_read, files) if files else None


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise ConversionError(f"{path} does not exist. --samples takes a .npz file, a .npy file or a folder of them.")
    files = sorted(path.glob("[!.]*.np[yz]")) if path.is_dir() else [path]
    if not files:
        raise ConversionError(f"{path} has no .npz or .npy files. Save each sample with np.savez(file, name=array).")
    return files


def _read(path: Path) -> Any:
    try:
        # Mapped, so that its size is known before any of it is read.
        contents = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(contents, np.ndarray):
            _check_size(path, contents.nbytes)
            return contents
        with contents:
            _check_size(path, sum(member.file_size for member in contents.zip.infolist()))
            arrays = dict(contents)
    except ConversionError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it holds Python objects or is no numpy file" if "pickle" in str(error) else error
        raise ConversionError(
            f"Cannot read {path}: {cause}. Save arrays of numbers or strings with np.savez(file, name=array)."
        ) from None
    is_unnamed = list(arrays) == [f"arr_{index}" for index in range(len(arrays))]
    return tuple(arrays.values()) if is_unnamed else arrays


def _check_size(path: Path, size: int) -> None:
    if size > MOST_SAMPLE_BYTES:
        raise ConversionError(f"{path} holds more than {MOST_SAMPLE_BYTES >> 30} GiB. Put one batch in each file.")
