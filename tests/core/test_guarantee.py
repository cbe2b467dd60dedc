import pytest

from fedward_core.guarantee import Guarantee
from tests.support.plans import plan_of


def plan_with(*units, overrides=()):
    plan = plan_of(*overrides, sizes=[100] * len(units))
    founders = [
        site.model_copy(update={"unit": unit}) for site, unit in zip(plan.founders, units, strict=True)
    ]
    return plan.model_copy(update={"founders": tuple(founders)})


@pytest.mark.parametrize("unit", ["lesion", "case", "image"])
def test_the_narrowest_unit_is_named_and_no_patient_is_promised_anything(unit):
    guarantee = Guarantee.of(plan_with("patient", unit, "patient"))
    text = " ".join(guarantee.sentences())
    assert guarantee.short() == f"ε = 8, δ = 1e-05 per {unit}"
    assert guarantee.short() in text
    assert f"several {unit}s is protected less" in text
    assert "patient" not in text


def test_a_guarantee_per_patient_names_its_source_and_needs_no_warning():
    guarantee = Guarantee.of(plan_with(*["patient"] * 3), epsilon=2.5, unit_source='the column "MRN"')
    assert (guarantee.short(), guarantee.warning) == ("ε = 2.5, δ = 1e-05 per patient", None)
    assert 'the column "MRN"' in " ".join(guarantee.sentences())


def test_a_plan_without_units_does_not_claim_patients():
    assert "or per image" in Guarantee.of(plan_with(None, None, None)).short()


def test_without_privacy_no_epsilon_is_stated():
    guarantee = Guarantee.of(plan_with(*["image"] * 3, overrides=["privacy.enabled=false"]), epsilon=0)
    assert (guarantee.short(), guarantee.warning) == ("off", None)
