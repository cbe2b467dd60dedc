"""How a site asks the gateway for a study's files: its plan, its pretrained weights and the evidence for an audit."""

from typing import Annotated

from pydantic import Field

from fedward_core.schema import Schema
from fedward_core.settings import Hex32

LISTING_PATH = "/v1/files"
PIECE_PATH = "/v1/piece"
PIECE_BYTES = 4 * 2**20
WEIGHTS = "weights/"

FileName = Annotated[str, Field(pattern=r"^((store|weights)/)?[a-z0-9][a-z0-9.]{0,99}$")]
"""Within a run's folder, or under `WEIGHTS`. No such name leads out of a folder."""


class ListedFile(Schema):
    """Enough to tell one version of a file from the next."""

    size: Annotated[int, Field(ge=0)]
    modified: int


class FileList(Schema):
    """The files of one study that a site may have."""

    files: dict[FileName, ListedFile]
    withheld: Annotated[str, Field(max_length=500)] = ""
    """Why the evidence for an audit is not among them."""


class ListingRequest(Schema):
    """Names a study by its id."""

    study: Hex32


class PieceRequest(ListingRequest):
    """Asks for up to `PIECE_BYTES` of a file, from `offset` on."""

    name: FileName
    listed: ListedFile
    """As the site last heard of it, so that it never joins pieces of two versions of a file."""
    offset: Annotated[int, Field(ge=0, lt=2**62)]
