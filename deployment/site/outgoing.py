"""All that has left a site, from its journal, in words."""

from collections.abc import Iterator
from typing import Any

from clients.home import Home
from fedward_core.logs import newest_first
from fedward_core.text import size

_EVENTS = (
    "card",
    "released",
    "sent",
    "answered",
    "refused",
    "voted",
    "withdrew",
    "claimed",
    "signed",
    "declined",
)
"""The journal's events that stand for something leaving the site."""

_REPLIES = {
    "query.join": "That the site has joined, or is still preparing its images.",
    "query.share_keys": "The group's key, sealed for each member.",
    "train.round": "That the site is ready for a round, or has checked the last one.",
    "query.close": "That the site has checked the last model.",
    "query.count": "That the site has posted its tuning counts.",
    "query.agree": "That the site has checked the ensemble's weights.",
    "evaluate.finished": "That the site has scored its test images, with any test metrics that it released.",
    "evaluate.sum": "The site's masked part of the summed test metrics.",
}
"""By the type of the message that was answered."""


def entries(home: Home) -> Iterator[dict[str, Any]]:
    """Newest first."""
    return newest_first(home.folder / "log.jsonl", *_EVENTS)


def in_words(entry: dict[str, Any]) -> str:
    """What left the site, by one of the journal's entries."""
    match entry:
        case {"event": "card", "size": declared}:
            return f"The site's card: its name, public keys and a declared size of {declared:,}."
        case {"event": "released", "release": release, "digest": digest}:
            spent = (
                "" if entry.get("epsilon") is None else f" The study has now cost ε = {entry['epsilon']:.3g}."
            )
            return f'The release "{release}", with the hash {digest[:12]}.{spent}'
        case {"event": "sent", "update_bytes": length} if length:
            return f"A round's update, of {size(length)}."
        case {"event": "sent", "answering": message}:
            return _REPLIES.get(message, f'A reply to the message "{message}".')
        case {"event": "answered", "asker": asker, "images": images}:
            return f"The model's answers on {images:,} of {asker}'s images, which this site did not see."
        case {"event": "refused", "code": code}:
            return f'A refusal, as the code "{code}" alone. The reason stayed here: {entry.get("reason", "")}'
        case {"event": "voted", "revoke": site}:
            return f"A vote on the ledger to revoke {site}."
        case {"event": "signed", "approver": approver}:
            return f"That the site approved the plan. The approver's name stayed here: {approver}."
        case {"event": "declined"}:
            return "That the site declined a plan."
        case {"event": "withdrew"}:
            return "That the site withdrew."
        case {"event": "claimed"}:
            return "A claim to the site's reward."
    return entry["event"]
