"""Joining a consortium with an invitation: the site makes its home, and sends its card over the connection."""

from http import HTTPStatus
from pathlib import Path

from clients.home import Home, SiteSettings
from deployment.link import certificates, transport
from deployment.link.cards import Consortium, SiteCard
from deployment.link.invitation import JOIN_PATH, Invitation
from deployment.site import setup
from deployment.site.route import GatewayRoute
from fedward_core.errors import PolicyError
from fedward_core.plan import Member
from fedward_core.unit import Unit, is_narrower

_UNKNOWN = "it does not know this invitation: it was withdrawn or replaced. Ask for a new one."


def home_for(folder: Path, invitation: Invitation, data: str | None, unit: Unit | None) -> Home:
    """A new home in the invited site's name, or the one that it has, with its budget.

    `data`, an absolute path, and `unit`, the narrowest that the policy accepts, replace its settings if given.
    """
    if not folder.exists() or not any(folder.iterdir()):
        values = {"name": invitation.site, "hospital": invitation.hospital}
        setup.create_home(folder, SiteSettings.parse(values, source="The site"))
    home = setup.open_home(folder)
    settings = home.settings
    if (settings.name, settings.hospital) != (invitation.site, invitation.hospital):
        raise PolicyError(
            f'The invitation is for "{invitation.site}" of "{invitation.hospital}", and {folder} is the home of '
            f'"{settings.name}" of "{settings.hospital}". Ask for an invitation in those names.'
        )
    if data or unit:
        path = settings.data.model_copy(update={"path": data or settings.data.path})
        policy = settings.policy.model_copy(update={"narrowest_unit": unit or settings.policy.narrowest_unit})
        home.save_settings(settings.model_copy(update={"data": path, "policy": policy}))
    return home


def require_acceptable_unit(home: Home, member: Member) -> None:
    """A site whose own policy would refuse every study should learn so before its invitation is used up."""
    if member.trains and member.unit and is_narrower(member.unit, home.settings.policy.narrowest_unit):
        raise PolicyError(
            f"The data names no patients, so ε would protect each {member.unit} and not each patient. Give a table "
            f"with a patient column, or accept that with --accept-unit {member.unit}. The invitation is not used up."
        )


def recognise_gateway(invitation: Invitation) -> str:
    """The gateway's certificate, if it is the one that the invitation pins. Nothing is sent."""
    route = GatewayRoute.to(invitation.gateway)
    with (
        route.explaining_faults("something else listens at that address. Ask the coordinator."),
        transport.background_loop() as loop,
    ):
        certificate = loop.call(route.certificate())
    if certificates.pin_of(certificate) != invitation.pin:
        raise route.wrong_certificate()
    return certificate


def redeem(invitation: Invitation, certificate: str, card: SiteCard) -> Consortium:
    """Have the card admitted by the gateway that shows `certificate`."""
    route = GatewayRoute.to(invitation.gateway)

    async def send() -> transport.Response:
        async with route.client(certificates.invitation_context(invitation.secret, certificate)) as client:
            return await transport.post(
                client, JOIN_PATH, card.model_dump_json().encode(), transport.REQUEST_SECONDS
            )

    with route.explaining_faults(_UNKNOWN), transport.background_loop() as loop:
        response = loop.call(send())
    if response.status != HTTPStatus.OK:
        raise PolicyError(f"The coordinator refused: {response.body[:1000].decode(errors='replace')}")
    consortium = Consortium.from_bytes(response.body, source="The coordinator's answer")
    if (consortium.gateway, certificates.pin_of(consortium.certificate)) != (
        invitation.gateway,
        invitation.pin,
    ):
        raise PolicyError("The coordinator has changed its address or certificate. Ask for a new invitation.")
    return consortium
