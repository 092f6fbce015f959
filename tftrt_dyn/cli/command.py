"""What the commands share: their common flags, their parsing and their outcome."""

from __future__ import annotations

import enum
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from absl import app, flags
from rich.console import Console
from rich.progress import track


class Exit(enum.IntEnum):
    """1 is left to Python, for an error that nothing expected."""

    OK = 0
    USAGE = 2
    BAD_INPUT = 3
    DISAGREES = 4
    NOT_ON_TENSORRT = 5
    INTERRUPTED = 130


class Outcome(NamedTuple):
    data: dict[str, Any]  # For --json.
    text: str
    code: Exit = Exit.OK


class Command(NamedTuple):
    name: str
    paths: tuple[str, ...]
    summary: str
    define_flags: Callable[[flags.FlagValues], None]
    run: Callable[..., Outcome]  # Takes the flags' values, then the paths.

    @property
    def usage(self) -> str:
        return f"tftrt-dyn {self.name} {' '.join(self.paths)} [flags]"

    def help(self) -> str:
        values = self._flags()
        # absl adds a second line to the help of each flag that may repeat.
        texts = [f"--{name}: {values[name].help}".partition(";\n")[0] for name in values]
        lines = [flags.text_wrap(text, 100, "      ", "  ") for text in texts]
        return "\n".join([f"Usage: {self.usage}", self.summary, "", *lines])

    def parse(self, arguments: Sequence[str]) -> tuple[flags.FlagValues, list[str]]:
        values = self._flags()
        paths = values([self.name, *map(_spelled_for_absl, arguments)])[1:]
        # The shell makes `--samples *.npz` one flag and many more arguments.
        files = [path for path in paths if values.samples and path.endswith((".npz", ".npy"))]
        values.samples, paths = values.samples + files, [path for path in paths if path not in files]
        if len(paths) != len(self.paths):
            raise app.UsageError(f"{self.name} takes {' and '.join(self.paths)}; got {paths}.")
        return values, paths

    def _flags(self) -> flags.FlagValues:
        values = flags.FlagValues()
        for name, text in {
            "samples": "A .npz file with one array for each input, a .npy file, or a folder of them. Repeat for more.",
            "shapes": "Input shapes, such as image:1x64x64x3,mask:1x64. Name an input again for another profile.",
            "min_shapes": "The smallest shapes, written as for --shapes.",
            "opt_shapes": "The shapes to tune for, written as for --shapes.",
            "max_shapes": "The largest shapes, written as for --shapes.",
        }.items():
            flags.DEFINE_multi_string(name, [], text, values)
        flags.DEFINE_list("signatures", None, "The signatures to work on, with commas between. Default: all.", values)
        self.define_flags(values)
        flags.DEFINE_bool("json", False, "Print the result as JSON, and nothing else, on stdout.", values)
        flags.DEFINE_bool("progress", True, "Show progress on stderr. --noprogress hides it.", values)
        return values


def with_progress[Item](items: Sequence[Item], description: str, values: flags.FlagValues) -> Iterable[Item]:
    console = Console(stderr=True)
    return track(
        items, description, console=console, transient=True, disable=not (values.progress and console.is_terminal)
    )


def _spelled_for_absl(argument: str) -> str:
    """Takes --min-shapes, trtexec's --minShapes and --no-verify too."""
    if not argument.startswith("--"):
        return argument
    name, equals, value = argument[2:].partition("=")
    name = re.sub(r"-|(?<=[a-z])(?=[A-Z])", "_", re.sub(r"^no[-_]", "no", name)).lower()
    return f"--{name}{equals}{value}"
