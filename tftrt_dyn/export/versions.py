"""A folder of numbered versions, as TensorFlow Serving and Triton read it."""

from __future__ import annotations

import errno
import os
import re
from dataclasses import dataclass
from pathlib import Path

from tftrt_dyn.errors import ConversionError
from tftrt_dyn.graph.saved_model import is_saved_model
from tftrt_dyn.output import publish
from tftrt_dyn.report import Report

_TAKEN = (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR)


@dataclass(frozen=True)
class Export:
    """A new version. It can be passed wherever its path can."""

    path: Path
    report: Report

    @property
    def version(self) -> int:
        return int(self.path.name)

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    __str__ = __fspath__


def check_base(source: Path, given: str | os.PathLike[str]) -> Path:
    if "://" in os.fspath(given):
        raise ConversionError(f"{given} is not a local folder. Export to one, then copy the new version there.")
    base = Path(given).expanduser().resolve()
    if base.is_relative_to(source.resolve()):
        raise ConversionError(f"The output {given} is in the source {source}, which is never changed. Pick another.")
    if base.is_file() or is_saved_model(base) or (base / "model.plan").exists():
        raise ConversionError(f"{given} is a file or one version of a model. Pass the folder that holds the versions.")
    return base


def versions(base: Path) -> list[Path]:
    """Oldest first."""
    return sorted((path for path in base.iterdir() if re.fullmatch("[0-9]+", path.name)), key=lambda p: int(p.name))


def publish_next(folder: Path, base: Path) -> Path:
    """Rename `folder` to the next number. A rename onto a version fails, so racing exports get one number each."""
    while True:
        target = base / str(max((int(path.name) for path in versions(base)), default=0) + 1)
        try:
            publish(folder, target, overwrite=False)
        except OSError as error:
            if error.errno not in _TAKEN:
                raise
        else:
            return target
