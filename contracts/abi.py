"""The shipped contract's interface: how calls, answers, events and refusals are encoded."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import eth_abi
from eth_hash.auto import keccak
from eth_utils.abi import collapse_if_tuple

SHIPPED = Path(__file__).parent / "compiled" / "Study.json"
COMPILED = {1: SHIPPED.with_name("Study-1.json"), 2: SHIPPED}
"""Each version of the contract. An older one is never compiled again: stored studies were created from it."""

REFUSALS = {
    "Repeated": "it is already recorded",
    "Conflict": "a different record already fills its place, and records cannot be changed",
    "OtherStudy": "it belongs to another study. Check that the plan and ledger.json belong together",
    "NotCoordinator": "only the coordinator may do that",
    "NotInPlan": "the site is not in the plan on these terms. A majority of hospitals must vote it in",
    "NotSeated": "the deployment is unfinished. The coordinator must deploy again",
    "TooSmall": "the declared size is under ledger.min_size",
    "AddressInUse": "another party already uses that address. The newcomer needs a key of its own",
    "NotRegistered": "the site is not registered. Register it first",
    "WasRemoved": "the site was revoked or has withdrawn",
    "NoVote": "only hospitals with a training site have a vote",
    "EpsilonFell": "a site's cumulative ε cannot fall",
    "StudyClosed": "the study is closed. Start a new one",
    "StudyOpen": "rewards are paid once the study is closed",
    "TooEarly": "a site may close a study only after 30 days without a new model",
    "Expired": "the reward went unclaimed for a year and the coordinator took it back",
    "PaymentFailed": "the payee refused the payment",
    "NotInGroup": "the site is not in that group",
    "InferenceOnly": "the site joined for inference only",
    "EmptyDigest": "a digest cannot be zero",
    "RoundOver": "the group already has a model for this round or a later one",
    "WrongParent": "its parent is not the group's newest recorded model. "
    "If the coordinator sent that parent, it is showing sites a model that it did not record",
    "ParentNotFinal": "its parent is not final. A majority must attest it first",
    "TooFewContributors": "it has updates from fewer sites or hospitals than the plan demands",
    "OtherVerdict": "a site cannot both attest and refuse one version",
    "AlreadyFinal": "a majority has already made that version final",
    "WasRefused": "the sites refused that version, so nothing can be built on it",
    "Replayed": "the same update was posted before, by another site or in another round",
    "NotContributed": "each contributor must be named once, and have posted an update for this round",
    "NoSuchModel": "no model is recorded for that round",
    "WrongDigest": "the recorded model is another one. "
    "If the coordinator sent this one, it is showing sites a model that it did not record",
    "NewestModel": "a group's newest model cannot be pruned, nor its newest final one",
    "WrongLength": "it needs one weight and one model id per group",
    "ModelNotFinal": "a model id is not its group's final model",
    "NoCounts": "each counted site must be named once, and have posted its counts",
}


class Log(NamedTuple):
    """An event as a chain holds it, in hex."""

    address: str
    topics: tuple[str, ...]
    data: str


class ContractEvent(NamedTuple):
    """An event of the contract, decoded."""

    name: str
    values: tuple[Any, ...]
    """In the order of the Solidity declaration, where indexed fields come first."""


@dataclass(frozen=True)
class _Signature:
    name: str
    hash: bytes
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


def creation_code(version: int, *arguments: object) -> bytes:
    """The data of the transaction that creates that version of the contract."""
    constructor = _entries_of(version)["constructor", ""]
    return bytes.fromhex(_compiled(version)["bytecode"]) + eth_abi.encode(constructor.inputs, arguments)


def encode_call(function: str, *arguments: object) -> bytes:
    """The data of a transaction or call that runs `function`."""
    entry = _entries()["function", function]
    return entry.hash[:4] + eth_abi.encode(entry.inputs, arguments)


def decode_call(data: bytes) -> tuple[str, tuple[Any, ...]]:
    """The function that a transaction calls, and its arguments."""
    entry = next(entry for entry in _entries().values() if entry.hash[:4] == data[:4])
    return entry.name, eth_abi.decode(entry.inputs, data[4:])


def decode_answer(function: str, answer: bytes) -> Any:
    """The one value that `function` returned."""
    return eth_abi.decode(_entries()["function", function].outputs, answer)[0]


def decode_event(log: Log) -> ContractEvent:
    """The name and values of an event that the contract logged."""
    entry = _by_hash()[log.topics[0]]
    indexed = b"".join(map(from_hex, log.topics[1:]))
    values = eth_abi.decode(entry.inputs[: len(log.topics) - 1], indexed)
    return ContractEvent(entry.name, values + eth_abi.decode(entry.inputs[len(values) :], from_hex(log.data)))


def topic_of(event: str) -> str:
    """The hash by which a node filters for this event."""
    return to_hex(_entries()["event", event].hash)


def refusal_in(output: bytes) -> str | None:
    """The name of the contract's error that a reverted call returned."""
    return next((name for name in REFUSALS if _entries()["error", name].hash[:4] == output), None)


def hash_of(types: Sequence[str], values: Sequence[object]) -> bytes:
    """Solidity's `keccak256(abi.encode(...))`."""
    return keccak(eth_abi.encode(types, values))


def to_hex(content: bytes) -> str:
    """Bytes as JSON-RPC writes them."""
    return "0x" + content.hex()


def from_hex(text: str) -> bytes:
    """Bytes from JSON-RPC's hex."""
    return bytes.fromhex(text.removeprefix("0x"))


@cache
def _compiled(version: int) -> Mapping[str, Any]:
    return json.loads(COMPILED[version].read_bytes())


@cache
def _entries() -> dict[tuple[str, str], _Signature]:
    """Of all versions together. A function, event or error that changes its types gets a new name."""
    return {key: entry for version in COMPILED for key, entry in _entries_of(version).items()}


@cache
def _entries_of(version: int) -> dict[tuple[str, str], _Signature]:
    entries = {}
    for item in _compiled(version)["abi"]:
        name = item.get("name", "")
        inputs, outputs = (tuple(map(collapse_if_tuple, item.get(key, ()))) for key in ("inputs", "outputs"))
        signature = f"{name}({','.join(inputs)})"
        entries[item["type"], name] = _Signature(name, keccak(signature.encode()), inputs, outputs)
    return entries


@cache
def _by_hash() -> dict[str, _Signature]:
    return {to_hex(entry.hash): entry for entry in _entries().values()}
