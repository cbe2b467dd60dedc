"""Everything that the coordinator and a site say to each other, and its form as a Flower message."""

from functools import lru_cache
from typing import ClassVar, Literal

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from pydantic import Field, ValidationError

from fedward_core.errors import IntegrityError
from fedward_core.pairing import MaskKey
from fedward_core.released import Histograms, MaskedHistograms
from fedward_core.schema import Schema
from fedward_core.versions import RoundTerms

_RECORD, _KIND, _BODY, _BLOB = "fedward", "kind", "body", "blob"


class Route(Schema):
    """Which site and plan an instruction is for."""

    study: str
    plan: str
    """The plan's digest. The site compares it with the one that it approved."""
    site: str
    simulated_home: str | None = None
    """A virtual node has no home of its own. A real site ignores this."""


class Instruction(Schema):
    MESSAGE_TYPE: ClassVar[str]
    route: Route


class SealedKeys(Schema):
    """The group's keys, from one member to another. The coordinator relays what it cannot open."""

    sender: str
    key_epoch: int
    sealed: str


class Join(Instruction):
    """Register on the ledger, and load the site's images."""

    MESSAGE_TYPE = "query.join"
    deployment: str
    """Where the contracts are, as JSON."""


class ShareKeys(Instruction):
    """Seal the group's keys to every member, first making the current one if need be."""

    MESSAGE_TYPE = "query.share_keys"
    key_epoch: int
    keys: SealedKeys | None


class Train(Instruction):
    """Verify the attached version, which is the round's parent, and do the `task`."""

    MESSAGE_TYPE = "train.round"
    terms: RoundTerms
    task: Literal["attest", "prepare", "upload"]
    """To only attest the parent; to train and keep the result; or to send an update, training first if need be."""
    keys: SealedKeys | None
    mask_keys: dict[str, MaskKey] = Field(default_factory=dict)
    """With the upload of a masked round, the key of each of its members."""


class Close(Instruction):
    """Verify, attest and keep the attached version: the group's last."""

    MESSAGE_TYPE = "query.close"
    keys: SealedKeys | None


class Count(Instruction):
    """Score the candidate ensemble weights by encrypted inference, and publish the counts."""

    MESSAGE_TYPE = "query.count"


class Agree(Instruction):
    """Choose the ensemble weights from these sites' published counts, and attest them."""

    MESSAGE_TYPE = "query.agree"
    sites: tuple[str, ...]


class Evaluate(Instruction):
    """Score the finished model on the test images. Unless the noise is shared, also release the histograms."""

    MESSAGE_TYPE = "evaluate.finished"


class SumScores(Instruction):
    """Release the test histograms as one part of a masked sum over the sites of `mask_keys`."""

    MESSAGE_TYPE = "evaluate.sum"
    mask_keys: dict[str, MaskKey]


class Reply(Schema):
    """All that a site ever tells the coordinator, apart from an attached update."""

    site: str
    refusal: str | None = None
    """An error's code. Its text stays in the site's log."""
    epsilon: float | None = None
    """What the study has cost the site's patients so far."""
    keys: dict[str, SealedKeys] | None = None
    histograms: Histograms | None = None
    masked_histograms: MaskedHistograms | None = None
    mask_key: MaskKey | None = None
    loading: bool = False
    """The site has joined, and is still extracting features. How far it has come stays at the site."""


INSTRUCTIONS = {kind.__name__: kind for kind in Instruction.__subclasses__()}


def instruct(instruction: Instruction, *, node: int, ttl: float, blob: bytes | None = None) -> Message:
    return Message(_content(instruction, blob), node, instruction.MESSAGE_TYPE, ttl=ttl)


def answer(message: Message, reply: Reply, blob: bytes | None = None) -> Message:
    return Message(_content(reply, blob), reply_to=message)


def instruction_in[AnyInstruction: Instruction](
    message: Message, kind: type[AnyInstruction]
) -> AnyInstruction:
    """The message's instruction, which must be a `kind`."""
    try:
        record = message.content.config_records[_RECORD]
        instruction = _parsed(str(record[_KIND]), str(record[_BODY]))
    except KeyError, ValidationError:
        instruction = None
    if not isinstance(instruction, kind) or message.metadata.message_type != instruction.MESSAGE_TYPE:
        raise IntegrityError(f"A {message.metadata.message_type} message holds no valid instruction.")
    return instruction


def reply_in(message: Message) -> Reply | None:
    """None for Flower's own errors and for anything malformed: the site then counts as silent."""
    try:
        return Reply.model_validate_json(str(message.content.config_records[_RECORD][_BODY]))
    except KeyError, ValueError:
        return None


def blob_in(message: Message) -> bytes | None:
    record = message.content.array_records.get(_BLOB) if message.has_content() else None
    return record[_BLOB].data if record and _BLOB in record else None


def as_arrays(blob: bytes) -> ArrayRecord:
    """Flower sends an Array in chunks, so no message cap limits a model's size."""
    return ArrayRecord({_BLOB: Array(dtype="uint8", shape=(len(blob),), stype=_RECORD, data=blob)})


@lru_cache(maxsize=16)
def _parsed(kind: str, body: str) -> Instruction:
    """Each of a site's hooks reads the same instruction."""
    return INSTRUCTIONS[kind].model_validate_json(body)


def _content(body: Schema, blob: bytes | None) -> RecordDict:
    content = RecordDict({_RECORD: ConfigRecord({_KIND: type(body).__name__, _BODY: body.model_dump_json()})})
    if blob is not None:
        content[_BLOB] = as_arrays(blob)
    return content
