"""The `tftrt-dyn` command. docs/cli.md documents it."""

from __future__ import annotations

import contextlib
import json
import logging
import sys
from collections.abc import Sequence

from absl import app, flags
from absl import logging as absl_logging

import tftrt_dyn
from tftrt_dyn.cli import benchmark, conversion, verify
from tftrt_dyn.cli.command import Command, Exit, Outcome
from tftrt_dyn.errors import ConversionError

COMMANDS = {each.name: each for each in (conversion.CONVERT, conversion.ANALYZE, verify.VERIFY, benchmark.BENCHMARK)}
_HELP = {"-h", "-help", "--help", "--helpfull", "--helpshort"}


def run() -> None:
    absl_logging.set_verbosity(absl_logging.WARNING)
    logging.getLogger("tensorflow").setLevel(logging.ERROR)
    # Each command has flags of its own, so absl's global ones parse nothing.
    app.run(main, flags_parser=lambda argv: flags.FLAGS(argv[:1]) + argv[1:])


def main(argv: Sequence[str]) -> int:
    name, arguments = (argv[1], argv[2:]) if len(argv) > 1 else ("", ())
    if name == "--version":
        print(f"tftrt-dyn {tftrt_dyn.__version__}")
        return Exit.OK
    if name not in COMMANDS:
        asked = name in (*_HELP, "help")
        problem = f"tftrt-dyn: there is no command {name!r}.\n" if name and not asked else ""
        print(problem + _overview(), file=sys.stdout if asked else sys.stderr)
        return Exit.OK if asked else Exit.USAGE
    if _HELP.intersection(arguments):
        print(COMMANDS[name].help())
        return Exit.OK
    return _execute(COMMANDS[name], arguments)


def _execute(command: Command, arguments: Sequence[str]) -> int:
    as_json = "--json" in arguments  # In case the flags do not parse.
    try:
        values, paths = command.parse(arguments)
        as_json = values.json
        with contextlib.redirect_stdout(sys.stderr):
            outcome = command.run(values, *paths)
    except (app.UsageError, flags.Error) as error:
        outcome = _failure(f"{error}\nUsage: {command.usage}. See --help.", Exit.USAGE)
    except ConversionError as error:
        outcome = _failure(str(error), Exit.BAD_INPUT)
    except KeyboardInterrupt:
        outcome = _failure("Interrupted.", Exit.INTERRUPTED)
    if text := json.dumps(outcome.data, indent=2) if as_json else outcome.text:
        print(text)
    return outcome.code


def _failure(message: str, code: Exit) -> Outcome:
    print(f"tftrt-dyn: {message}", file=sys.stderr)
    return Outcome({"error": message}, "", code)


def _overview() -> str:
    lines = [f"  {command.usage}\n      {command.summary}" for command in COMMANDS.values()]
    return "\n".join(["Usage:", *lines, "Add --help to a command for its flags."])
