"""The command line's words. Each module adds its commands with `add_commands`, and imports nothing heavy to do so."""

from argparse import ArgumentParser, Namespace, _SubParsersAction
from collections.abc import Callable
from pathlib import Path

type Commands = _SubParsersAction[ArgumentParser]


def command(commands: Commands, name: str, run: Callable[[Namespace], int | None]) -> ArgumentParser:
    """Add a command that calls `run`, whose docstring is its help."""
    parser = commands.add_parser(
        name, help=(run.__doc__ or "").partition("\n")[0], description=run.__doc__, suggest_on_error=True
    )
    parser.set_defaults(run=run)
    return parser


def folder_command(
    commands: Commands, folder: str, whose: str, run: Callable[[Namespace], int | None]
) -> ArgumentParser:
    """Add a command named after `run`. Its first argument, named `folder`, is the folder of a party."""
    parser = command(commands, run.__name__, run)
    parser.add_argument(folder, type=Path, metavar=folder.upper(), help=whose)
    return parser


def family(commands: Commands, name: str, description: str) -> Commands:
    """Add a word under which further commands stand, such as `data` in `fedward data check`."""
    parser = commands.add_parser(name, help=description, description=description, suggest_on_error=True)
    return parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
