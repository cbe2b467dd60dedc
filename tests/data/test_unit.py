import json

import pytest

from fedward_core.data.catalogue import Catalogue
from fedward_core.data.sources import read_catalogue
from fedward_core.errors import DataError
from fedward_core.identity import Identity
from fedward_core.plan import Plan
from fedward_core.settings import DataSettings, StudySettings
from tests.support.image_files import table
from tests.support.plans import member


def read(path, **options):
    return read_catalogue(DataSettings(path=str(path), **options))


@pytest.mark.parametrize(
    ("header", "ids", "unit"),
    [
        ("patient", "112", "patient"),
        ("lesion_id", "112", "lesion"),
        ("case_id", "112", "case"),
        ("patient", ["HAM_0000001", "HAM_0000001", "HAM_0000002"], "lesion"),
        ("patient", ["1", "1", ""], "image"),
        ("age", "112", "image"),
    ],
)
def test_the_unit_is_what_the_ids_name_in_either_format(tmp_path, header, ids, unit):
    rows = [f"{image}.png,{label},{id_}" for image, label, id_ in zip("abc", "001", ids, strict=True)]
    catalogue = read(table(tmp_path, "\n".join([f"image,label,{header}", *rows])))
    assert catalogue.unit == unit
    assert unit == "image" or f'"{header}"' in catalogue.unit_source

    catalogue.save(path := tmp_path / "catalogue.json")
    assert Catalogue.load(path) == catalogue
    stored = {key: value for key, value in json.loads(path.read_text()).items() if "unit" not in key}
    path.write_text(json.dumps(stored | {"format": 1}))
    assert Catalogue.load(path).unit == unit


def test_other_columns_can_be_read_but_are_never_saved(tmp_path):
    catalogue = read(table(tmp_path, "image,label,Sex,name\na.png,0,F ,Ada\nb.png,1\n"))
    assert catalogue.column("sex") == ["F", ""]
    with pytest.raises(DataError, match=r'no column "age".*Sex'):
        catalogue.column("age")
    catalogue.save(tmp_path / "catalogue.json")
    assert "Ada" not in (tmp_path / "catalogue.json").read_text()


@pytest.mark.parametrize(
    ("units", "expected"),
    [
        (["patient", "patient"], "patient"),
        (["patient", "case", "lesion"], "case"),
        (["image", "patient"], "image"),
        (["patient", None], None),
    ],
)
def test_a_plan_has_the_narrowest_unit_of_its_members(units, expected):
    settings = StudySettings(classes=("a", "b"), training={"learning_rate": 0.1})
    members = [member(f"site-{n}", unit=unit) for n, unit in enumerate(units)]
    asks_only = member("clinic", size=0, trains=False)
    assert Plan.issue(settings, Identity.generate(), [*members, asks_only]).unit == expected


def test_a_card_without_a_unit_is_written_as_it_was_signed():
    assert "unit" not in member("north").model_dump_json()
