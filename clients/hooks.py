"""Flower mods that stand between the coordinator and every handler. `MODS` lists them outermost first."""

import errno
import sqlite3
import traceback
from contextlib import suppress

from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable, Mod

from clients import readiness
from clients.open_sites import home_for, site_for
from clients.standing import require_in_force, standing_of
from fedward_core.errors import DISK_FULL, FedwardError, LedgerError, PolicyError
from fedward_core.messages import Instruction, Join, Reply, Train, answer, blob_in, instruction_in, reply_in
from fedward_core.store import digest_of


def keep_errors_home(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Log all that leaves, and send a failure as its code alone: Flower would send the exception's text."""
    name, home = "", None
    try:
        route = instruction_in(message, Instruction).route
        name, home = route.site, home_for(route, context)
        reply = call_next(message, context)
        _record(message, reply, context)
        return reply
    except Exception as error:
        code = _code_of(error)
        try:
            if home is not None:
                home.log("refused", code=code, reason=str(error), trace=traceback.format_exc())
        except OSError:
            pass  # A full disk must not put its path into the reply.
        return answer(message, Reply(site=name, refusal=code))


def require_approval(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Refuse a plan that is not, or no longer, approved; a restored home; and images that are not as approved."""
    site = site_for(message, context)
    try:
        require_in_force(site.home, site.plan, site.member)
    except PolicyError:
        if site.has_joined and standing_of(site.home, site.plan) == "withdrawn":
            # The ledger never heard of it, or has forgotten, and the others wait.
            with suppress(FedwardError):
                site.ledger.withdraw()
        raise
    readiness.require_current_home(site)
    readiness.require_approved_images(site)
    return call_next(message, context)


def require_registration(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Refuse all but joining unless the site is registered, on the same chain that it last saw."""
    site = site_for(message, context)
    if (anchor := site.anchor) is not None:
        site.ledger.require(anchor)
    if not isinstance(instruction_in(message, Instruction), Join):
        standing = site.ledger.standing(site.member.name)
        if standing != "registered":
            raise LedgerError(f"{site.member.name} is not registered on the ledger: it is {standing}.")
    reply = call_next(message, context)
    site.remember_head()
    return reply


def post_update_hash(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Put an update's hash on the ledger before the update leaves. That also attests its parent."""
    reply = call_next(message, context)
    if (update := blob_in(reply)) is not None:
        site, terms = site_for(message, context), instruction_in(message, Train).terms
        site.ledger.post_update(terms.group, terms.round, digest_of(update), terms.parent, site.epsilon)
    return reply


MODS: list[Mod] = [keep_errors_home, require_approval, require_registration, post_update_hash]


def _code_of(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return DISK_FULL
    if isinstance(error, sqlite3.Error) and getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
        return DISK_FULL
    return error.code if isinstance(error, FedwardError) else FedwardError.code


def _record(message: Message, reply: Message, context: Context) -> None:
    body, blob = reply_in(reply), blob_in(reply)
    site = site_for(message, context)
    site.home.log(
        "sent",
        study=site.plan.study_id,
        answering=message.metadata.message_type,
        reply=body
        and body.model_dump(
            exclude_none=True, exclude_defaults=True, exclude={"keys": {"__all__": {"sealed"}}}
        ),
        update_bytes=len(blob or b""),
        ledger_seconds=site.ledger.seconds,
    )
    site.ledger.seconds = 0
