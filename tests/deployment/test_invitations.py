"""Joining with an invitation, against a real gateway."""

import json
import textwrap
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deployment.coordinator.home import CoordinatorHome
from deployment.link import certificates, transport
from deployment.link.cards import Endpoint
from deployment.link.greetings import GREETING_PATH
from deployment.link.invitation import PREFIX, Invitation
from deployment.site import joining, setup
from deployment.site.route import GatewayRoute
from fedward_core.errors import PlanError, PolicyError
from tests.support.gateway import running_gateway

EXAMPLE = Invitation(
    gateway=Endpoint(host="hub.example", port=443),
    pin=b"p" * 32,
    secret=b"s" * 32,
    site="Süd",
    hospital="<b> 1",
)


@pytest.fixture
def hub(own_consortium):
    own_consortium.fedward("hub", f"coordinator init hub {own_consortium.address}")
    with running_gateway(own_consortium):
        yield own_consortium


def join(hub, invitation, site="west", more="--data labels.csv", status=0, typed=""):
    return hub.fedward(site, f"site join home {invitation} {more}", status, typed)


def admitted(hub):
    return list(CoordinatorHome(hub.hub).cards)


def test_an_invitation_survives_mail():
    text = EXAMPLE.text()
    wrapped = "\r\n> ".join(textwrap.wrap(text, 60, break_on_hyphens=False))
    for mangled in (text, f" “{text}”.\n", text.upper(), f"For Süd:\n{wrapped}", f"\ufeff{text}\u200b"):
        assert Invitation.from_text(mangled) == EXAMPLE


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.integers(len(PREFIX), len(EXAMPLE.text()) - 2), st.integers(0, 300), st.text(max_size=3))
def test_a_damaged_invitation_is_refused_and_never_misread(start, removed, inserted):
    text = EXAMPLE.text()
    with suppress(PlanError):
        assert Invitation.from_text(text[:start] + inserted + text[start + removed :]) == EXAMPLE


def test_an_invitation_admits_one_site_once_and_the_coordinator_keeps_no_secret(hub):
    invitation = hub.invite("west", "--hospital 'West General'")
    assert json.loads(hub.fedward("hub", "coordinator status hub --json"))["sites"][0]["state"] == "invited"
    assert "West General" in join(hub, "-", typed=invitation)
    assert "knows this site" in hub.fedward("west", "site check home")
    join(hub, invitation)  # As after a lost answer.
    assert "used already" in join(hub, invitation, "thief", status=1)
    assert CoordinatorHome(hub.hub).card("west").party.address == hub.home("west").identity.address
    kept = b"".join(path.read_bytes() for path in hub.hub.iterdir() if path.is_file())
    secret = Invitation.from_text(invitation).secret
    assert not any(
        form in kept
        for form in (secret, secret.hex().encode(), invitation.encode(), b"PRIVATE KEY-----\nMC4")
    )


def test_an_expired_replaced_or_withdrawn_invitation_admits_nobody(hub):
    expired = hub.invite("west", "--days 1e-9")
    assert "has expired" in join(hub, expired, status=1)
    withdrawn = hub.invite("west")
    assert "withdrawn or replaced" in join(hub, expired, status=1)
    hub.fedward("hub", "coordinator dismiss hub west")
    assert "withdrawn or replaced" in join(hub, withdrawn, status=1)
    assert not admitted(hub)


def test_a_gateway_with_another_certificate_is_told_nothing(hub):
    invitation = Invitation.from_text(hub.invite("west")).model_copy(update={"pin": bytes(32)})
    assert "does not show the coordinator's certificate" in join(hub, invitation.text(), status=1)
    assert not admitted(hub)
    assert not hub.home("west").folder.exists()


def test_an_invitation_is_good_for_nothing_but_its_own_card(hub):
    invitation = Invitation.from_text(hub.invite("west"))
    certificate = joining.recognise_gateway(invitation)
    hub.fedward("east", "site init home --name west --hospital elsewhere")
    with pytest.raises(PolicyError, match='is for "west" of "west" only'):
        joining.redeem(invitation, certificate, setup.card_of(hub.home("east"), None, trains=False))

    async def greet():
        tls = certificates.invitation_context(invitation.secret, certificate)
        async with GatewayRoute.to(invitation.gateway).client(tls) as client:
            return await transport.post(client, GREETING_PATH, b"{}", 5)

    with transport.background_loop() as loop:
        assert loop.call(greet()).status == 404


def test_a_mistake_in_the_data_leaves_the_invitation_good(hub):
    invitation = hub.invite("west")
    assert "missing.csv" in join(hub, invitation, more="--data missing.csv", status=1)
    assert "--accept-unit image" in join(hub, invitation, more="--data images", status=1)
    assert not admitted(hub)
    join(hub, invitation, more="--accept-unit image")
    assert admitted(hub) == ["west"]
