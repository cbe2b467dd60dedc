"""The `fedward` command. Each command imports what it needs only once it runs."""

import argparse
import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from fedward.commands import cache, coordinator, dealer, results, site, studies
from fedward_core.errors import FedwardError
from fedward_core.text import printable

INTERRUPTED = 130
_STDERR = 2


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fedward",
        description="Hospitals train and use medical image classifiers together, privately and provably.",
        suggest_on_error=True,
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (studies, results, coordinator, site, dealer, cache):
        module.add_commands(commands)
    return parser


def run(argv: Sequence[str] | None = None) -> int:
    """The exit status: 0, 1 for a refusal or failure, 2 for wrong usage, 130 after Ctrl-C."""
    parser = build_parser()
    arguments, left = parser.parse_known_args(argv)
    # argparse stops gathering KEY=VALUE words at the first option.
    if left and ("overrides" not in arguments or any(word.startswith("-") for word in left)):
        parser.error(f"unrecognised arguments: {' '.join(left)}")
    if left:
        arguments.overrides += left
    try:
        return arguments.run(arguments) or 0
    except (FedwardError, OSError) as error:
        print(f"fedward: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("fedward: interrupted.", file=sys.stderr)
        return INTERRUPTED


def main() -> NoReturn:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Both clean up as Ctrl-C does.
    if isinstance(sys.stdout, io.TextIOWrapper):
        # An ASCII terminal must not stop a study at its first ε.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Importing PyTorch makes a million objects that live for good. Searching them for garbage, while they are
    # made and again at exit, would take about a second.
    gc.set_threshold(100_000, 20, 100)
    atexit.register(_silence_teardown)  # Registered first, so it runs after the command's own handlers.
    status = run()
    gc.freeze()
    sys.exit(status)


def _silence_teardown() -> None:
    """Triton, which timm brings in, would list its frozen objects as leaks while Python shuts down."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), _STDERR)
