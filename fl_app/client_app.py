"""The ClientApp: every instruction passes the site's hooks, then its handler."""

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from clients.hooks import MODS
from fedward_core.messages import INSTRUCTIONS

app = ClientApp(mods=MODS)


def handle(message: Message, context: Context) -> Message:
    # Flower also loads this module where no site runs, and that process need not import PyTorch.
    from clients import handlers

    return handlers.handle(message, context)


for instruction in INSTRUCTIONS.values():
    category, _, action = instruction.MESSAGE_TYPE.partition(".")
    getattr(app, category)(action or "default")(handle)
