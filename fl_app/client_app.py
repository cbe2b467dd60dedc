"""The ClientApp: every instruction passes the site's hooks, then its handler."""

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import Mod

from clients.hooks import MODS
from fedward_core.messages import INSTRUCTIONS


def add_handlers(app: ClientApp, mods: list[Mod] | None = None) -> ClientApp:
    """Have `app` answer fedward's instructions. The hooks must be among its mods, or among `mods`."""
    for instruction in INSTRUCTIONS.values():
        category, _, action = instruction.MESSAGE_TYPE.partition(".")
        getattr(app, category)(action, mods=mods)(handle)
    return app


def handle(message: Message, context: Context) -> Message:
    # Flower also loads this module where no site runs, and that process need not import PyTorch.
    from clients import handlers

    return handlers.handle(message, context)


app = add_handlers(ClientApp(mods=MODS))
