from fedward_core.identity import Identity
from fedward_core.plan import Member, Plan
from fl_app.config import settings_from


def member(name, size=100, hospital=None, identity=None, **more):
    identity = identity or Identity.generate()
    keys = {"address": identity.address, "public_key": identity.public_key}
    return Member(name=name, hospital=hospital or name, size=size, **keys, **more)


def plan_of(*overrides, sizes=(100, 200, 300)):
    """A joint plan with one hospital per size, and no homes."""
    settings = settings_from(["kind=joint", "ensemble.models=[]", "classes=[a,b,c]", *overrides]).study()
    return Plan.issue(
        settings, Identity.generate(), [member(f"site-{n}", size) for n, size in enumerate(sizes)]
    )
