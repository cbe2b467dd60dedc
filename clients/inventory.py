"""The digest of every image that a site approved for a study, by which it notices a changed or vanished file."""

import json
import shlex
from dataclasses import dataclass
from typing import Self

from clients.home import Home
from clients.inspections import Inspector, stamp_of
from fedward_core.data.catalogue import Catalogue
from fedward_core.data.problems import Problem, refuse, summarise
from fedward_core.data.references import name_of
from fedward_core.errors import DataError
from fedward_core.files import is_present, write_atomically
from fedward_core.plan import Plan

FORMAT = 1


@dataclass
class Inventory:
    """Generated images have no entries: fedward made them, and they are nobody's."""

    home: Home
    plan: Plan
    entries: dict[str, tuple[str, str]]
    """By image, its digest and the stamp that its files had when that was taken."""

    @classmethod
    def take(cls, home: Home, plan: Plan, catalogue: Catalogue) -> Self:
        """Decode and hash every image. Refuse any that is unreadable, and copies under different ids."""
        if catalogue.generated:
            return cls(home, plan, {})
        inspector = _inspector(home, plan)
        inspected = inspector.inspect_catalogue(catalogue)
        refuse(inspected.problems)
        return cls(
            home,
            plan,
            {image: (digest, inspector.stamps[image]) for image, digest in inspected.digests.items()},
        )

    @classmethod
    def load(cls, home: Home, plan: Plan) -> Self:
        """It is empty for a study that release 0.1 approved, and the first check then fills it."""
        path = home.files_of(plan.study_id).inventory_file
        entries = json.loads(path.read_bytes())["images"] if is_present(path) else {}
        return cls(home, plan, entries)

    def save(self) -> None:
        """Keep it in the study's folder."""
        path = self.home.files_of(self.plan.study_id).inventory_file
        content = json.dumps({"format": FORMAT, "images": self.entries})
        write_atomically(path, content, durable=not self.home.settings.simulated)

    def require_unchanged(self, catalogue: Catalogue) -> None:
        """Raise DataError unless each image is what was approved. A file that was only touched or copied back is."""
        if catalogue.generated:
            return
        known = self.entries
        suspects = [
            r for r in catalogue.records if r.image not in known or known[r.image][1] != stamp_of(r.image)
        ]
        if not suspects:
            return
        inspector, problems = _inspector(self.home, self.plan), []
        for place, (record, seen) in enumerate(
            zip(suspects, inspector.inspect_all([record.image for record in suspects]), strict=True)
        ):
            image = record.image
            if not seen.fault and (image not in known or known[image][0] == seen.digest):
                known[image] = (seen.digest, inspector.stamps[image])
            else:
                unreadable = "cannot be read" if inspector.stamps[image] else "is gone"
                change = "has changed" if seen.digest else unreadable
                problems.append(
                    Problem(place, f"image {change}", f"{record.row}: {name_of(image)} {change}.")
                )
        if len(problems) < len(suspects):
            self.save()
        if problems:
            drop = f"fedward site drop {shlex.quote(str(self.home.folder))} --study {self.plan.study_id[:12]} --changed"
            raise DataError(
                "\n".join(
                    [
                        f'Some images are no longer those approved for "{self.plan.settings.name}".',
                        *summarise(problems, rest=""),
                        f"Put the approved files back, or go on without them: {drop}",
                    ]
                )
            )

    def changed(self, catalogue: Catalogue) -> set[str]:
        """The images that `require_unchanged` objects to."""
        try:
            self.require_unchanged(catalogue)
        except DataError:
            return {i for i in catalogue.images if i not in self.entries or self.entries[i][1] != stamp_of(i)}
        return set()


def _inspector(home: Home, plan: Plan) -> Inspector:
    group = plan.group_of(plan.member(home.settings.name))
    return Inspector(plan.model_of(group) if group else plan.settings.model, home.cache)
