"""The result of a site's local work, kept at the site until the coordinator names the round's members."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from fedward_core.files import write_atomically
from fedward_core.versions import RoundTerms


@dataclass(frozen=True)
class Draft:
    """Nothing of it has left the site, so one that is lost is simply computed again."""

    terms: RoundTerms
    """Without the members, which are not known yet."""
    values: np.ndarray
    carry: bytes
    """The state that the round began from."""

    def save(self, path: Path) -> None:
        texts = {"terms": self.terms.to_bytes(), "carry": self.carry}
        arrays = {name: np.frombuffer(text, np.uint8) for name, text in texts.items()}
        write_atomically(path, safetensors.numpy.save(arrays | {"values": self.values}), durable=False)

    @classmethod
    def load(cls, path: Path, terms: RoundTerms) -> Self | None:
        """The draft for these terms, if the site has it."""
        try:
            arrays = safetensors.numpy.load_file(path)
        except FileNotFoundError, SafetensorError:
            return None
        terms = terms.without_members()
        if arrays["terms"].tobytes() != terms.to_bytes():
            return None
        return cls(terms, arrays["values"], arrays["carry"].tobytes())
