"""Nothing is spent on images that cannot be used, and images can be dropped from a running study."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

from clients import approval, dropping
from clients.inventory import Inventory
from clients.standing import end_study
from fedward_core.data.catalogue import Catalogue
from fedward_core.errors import DataError
from fedward_core.inputs.image import SingleImage


@pytest.fixture
def decoded(monkeypatch):
    """The images that were decoded for a check."""
    seen, inspect = [], SingleImage.inspect
    monkeypatch.setattr(SingleImage, "inspect", lambda self, case: seen.append(case) or inspect(self, case))
    return seen


def approved(desk, plan):
    return Catalogue.load(desk.home.files_of(plan.study_id).catalogue_file)


def require_unchanged(desk, plan):
    Inventory.load(desk.home, plan).require_unchanged(approved(desk, plan))


def test_truncated_image_is_refused_before_anything_is_reserved(desk):
    Image.effect_noise((64, 64), 60).save(path := Path(desk.catalogue.images[-1]), "JPEG")
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(DataError, match=r"row 13: .*11\.png cannot be read"):
        desk.approve()
    assert not desk.home.studies()
    assert not desk.home.budget.accounts()


def test_copy_under_another_patient_is_refused(desk):
    shutil.copy(desk.catalogue.images[0], desk.catalogue.images[10])
    with pytest.raises(DataError, match="row 12: it is a duplicate of row 2"):
        desk.approve()


def test_unchanged_image_is_decoded_once_for_all_reviews_approvals_and_checks(desk, decoded):
    approval.check(desk.home, plan := desk.plan(), desk.catalogue)
    desk.approve(plan=plan)
    require_unchanged(desk, desk.approve())
    assert decoded == desk.catalogue.images
    Path(touched := desk.catalogue.images[3]).touch()
    for _ in range(2):
        require_unchanged(desk, plan)
    assert decoded[12:] == [touched]


def test_damaged_cache_only_costs_time(desk):
    desk.approve()
    next(desk.home.cache.glob("inspected*")).write_bytes(b"damaged" * 1000)
    require_unchanged(desk, desk.approve())


def test_change_is_noticed_even_with_the_same_size_and_date(desk):
    Image.new("L", (8, 8), 1).save(path := Path(desk.catalogue.images[0]), "BMP")
    plan, before = desk.approve(), path.stat()
    Image.new("L", (8, 8), 2).save(path, "BMP")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    with pytest.raises(DataError, match=r"0\.png has changed"):
        require_unchanged(desk, plan)


def test_both_remedies_for_a_changed_or_vanished_image_work(desk):
    plan = desk.approve()
    first, second, third = map(Path, desk.catalogue.images[:3])
    content = first.read_bytes()
    first.unlink()
    second.write_bytes(b"")
    Image.new("L", (8, 8)).save(third)
    with pytest.raises(
        DataError, match=r"(?s)0\.png is gone.*cannot be read.*has changed.*site drop .* --changed"
    ):
        require_unchanged(desk, plan)
    first.write_bytes(content)
    assert dropping.drop(desk.home, plan, changed=True) == [(plan, 2)]
    require_unchanged(desk, plan)
    assert str(first) in approved(desk, plan).images


def test_study_that_was_approved_without_digests_gets_them_at_its_first_check(desk):
    plan = desk.approve()
    desk.home.files_of(plan.study_id).inventory_file.unlink()
    require_unchanged(desk, plan)
    Image.new("L", (8, 8)).save(desk.catalogue.images[0])
    with pytest.raises(DataError, match="has changed"):
        require_unchanged(desk, plan)


def test_withdrawing_patient_leaves_open_and_later_studies_and_nothing_is_refunded(desk):
    running, over = desk.approve(), desk.approve()
    end_study(desk.home, over, "finished")
    desk.spend(running, [0])
    totals = desk.home.totals()
    assert dropping.drop(desk.home, patients=[" p1"]) == [(running, 2)]
    assert (desk.home.totals(), desk.home.approved_plan(running.study_id)) == (totals, running)
    others = tuple(record for record in desk.catalogue.records if record.patient != "P1")
    assert approved(desk, running).records == approved(desk, desk.approve()).records == others


def test_image_is_dropped_from_one_study_by_any_path_to_it(desk, monkeypatch):
    one, other = desk.approve(), desk.approve()
    monkeypatch.chdir(desk.home.folder)
    dropping.drop(desk.home, one, images=["../4.png"])
    assert set(approved(desk, other).images) - set(approved(desk, one).images) == {desk.catalogue.images[4]}


@pytest.mark.parametrize(
    ("patients", "complaint"), [(["P0", "P9"], '"P9"'), (["P0", "P1", "P2", "P3"], "withdraw")]
)
def test_mistyped_id_or_emptied_study_drops_nothing(desk, patients, complaint):
    plan = desk.approve()
    with pytest.raises(DataError, match=complaint):
        dropping.drop(desk.home, patients=patients)
    assert approved(desk, plan) == approved(desk, desk.approve()) == replace(desk.catalogue)


def test_list_of_withdrawn_patients_that_cannot_be_read_is_not_taken_for_empty(desk):
    path = desk.home.folder / "withdrawn-patients.json"
    path.symlink_to(path.name)
    with pytest.raises(OSError, match="withdrawn-patients"):
        dropping.without_withdrawn_patients(desk.home, None)
