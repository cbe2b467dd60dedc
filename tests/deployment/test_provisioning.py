"""Keys, cards, plans and approval. Nothing here starts Flower."""

import json
import socket
import ssl

import pytest
from flwr.app import Context, RecordDict
from hypothesis import given, settings
from hypothesis import strategies as st

from clients import approval
from clients.open_sites import COORDINATOR_KEY, HOME_KEY, site_for
from clients.serving import link_of
from deployment.coordinator.home import CoordinatorHome
from deployment.dealer.home import DealerHome
from deployment.link import certificates
from deployment.link.cards import Endpoint, SiteCard, fingerprint_of, spelled
from deployment.link.greetings import Greeting
from deployment.site import setup
from deployment.site.uplink import uplink
from fedward.run import Run
from fedward_core import messages
from fedward_core.errors import PlanError, PolicyError
from fedward_core.identity import Identity
from tests.support.deployment import JOINT
from tests.support.studies import LocalGrid

LONG_NAME = ".".join(["a-rather-long-department-of-a-university-hospital"] * 4) + ".example"


def review(consortium, study="first", status=0, more=""):
    return consortium.fedward("north", f"site review home {consortium.run(study)}/plan.json {more}", status)


@pytest.mark.parametrize("host", ["192.0.2.7", "2001:db8::1", LONG_NAME, "hôpital.example"])
def test_certificates_fit_addresses_and_long_names(tmp_path, host):
    gateway = Endpoint.from_text(f"[{host}]:8443" if ":" in host else f"{host}:8443")
    hub = CoordinatorHome.create(tmp_path / "hub", gateway)
    certificates.make_key(tmp_path)
    server = certificates.server_context(hub.folder)
    server.load_verify_locations(cadata=certificates.certificate_in(tmp_path))
    client = certificates.client_context(tmp_path, hub.consortium.certificate)

    def shake_hands(name):
        up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
        ends = client.wrap_bio(down, up, server_hostname=name), server.wrap_bio(up, down, server_side=True)
        for end in ends:
            with pytest.raises(ssl.SSLWantReadError):
                end.do_handshake()
        for end in ends:
            end.do_handshake()
        return ends[0].version()

    assert shake_hands(gateway.host) == "TLSv1.3"
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands("other.example")


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text("ab1.-:[]/@ é\r\n", max_size=12), st.integers(-1, 70000))
def test_an_address_is_refused_or_is_safe_to_send(host, port):
    try:
        endpoint = Endpoint.from_text(f"{host}:{port}")
    except PlanError:
        return
    assert Endpoint.from_text(str(endpoint)) == endpoint
    assert not set(str(endpoint)) & set("/@ é\r\n")


@pytest.mark.parametrize("field", ["certificate", "size"])
def test_an_altered_card_is_refused(made, field):
    card, other = (json.loads((made.desk(site) / "card.json").read_text()) for site in ("north", "south"))
    card |= (
        {"certificate": other[field]} if field == "certificate" else {"party": card["party"] | {"size": 9}}
    )
    (made.desk("hub") / "altered.json").write_text(json.dumps(card))
    assert "altered after it was signed" in made.fedward(
        "hub", "coordinator admit hub altered.json", status=1
    )


def test_a_card_cannot_take_another_sites_name_or_certificate(made):
    north, keys = SiteCard.load(made.desk("north") / "card.json"), Identity.generate()
    certificates.make_key(made.folder)
    for name, certificate in (
        ("north", certificates.certificate_in(made.folder)),
        ("west", north.certificate),
    ):
        party = north.party.model_copy(update={"name": name, "address": keys.address})
        with pytest.raises(PlanError, match="clashes"):
            CoordinatorHome(made.hub).admit(SiteCard(party=party, certificate=certificate).signed(keys))


def test_the_page_shows_privacy_budget_and_members_as_text(made):
    made.issue("marked", f"{JOINT} privacy.epsilon=3 'name=<script>x</script>'")
    review(made, "marked", more="--out page.html")
    page, plan = (made.desk("north") / "page.html").read_text(), made.plan("marked")
    for expected in (
        "ε = 3, δ = 1e-05",
        "% of the budget would remain",
        "counts at each",
        spelled(plan.digest),
    ):
        assert expected in page
    assert all(fingerprint_of(party) in page for party in (*plan.members, plan.coordinator))
    assert "<script>" not in page
    assert not made.home("north").studies()


def test_approval_needs_the_reviewed_plans_fingerprint(made):
    made.issue("second", JOINT)
    line = f"site approve home {made.run('second')}/plan.json {review(made).split()[-1]}"
    assert "not the plan with that fingerprint" in made.fedward("north", line, status=1)
    assert not made.home("north").studies()


@pytest.mark.parametrize(
    ("words", "rule"),
    [
        ("privacy.epsilon=9", "max_epsilon_per_study"),
        ("privacy.enabled=false", "require_privacy"),
        ("encryption.enabled=false", "require_encryption"),
        ("training.min_hospitals=1", "min_hospitals"),
        ("ledger.rpc=http://chain.example", "allowed_hosts"),
    ],
)
def test_a_plan_beyond_the_policy_has_no_page_to_sign(made, words, rule):
    made.issue("bold", f"{JOINT} {words}")
    assert rule in review(made, "bold", status=1)


def test_a_site_sees_that_its_key_was_substituted(made):
    plan = json.loads((path := made.run("first") / "plan.json").read_text())
    plan["founders"][0]["public_key"] = Identity.generate().public_key
    path.write_text(json.dumps(plan))
    assert "other keys" in review(made, status=1)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        (f"issue hub first {JOINT}", "never overwritten"),
        (f"issue hub ../out {JOINT}", "cannot name a study"),
        ("issue hub new kind=joint", "classes must be"),
        (f"issue hub new {JOINT} data.path=x", "is for simulations"),
        (f"issue hub new {JOINT} --site west", "not one of the admitted sites"),
        (f"issue hub new {JOINT} model.name=no_such_net", "not a model that fedward or timm knows"),
        (f"issue hub new {JOINT} start_from.all={'a' * 64} --rehearsal", "no model of real patients"),
        ("amend hub first north", "share the name"),
        ("proceed hub none", "no study"),
        ("admit hub hub/consortium.json", "is not a card"),
        ("init hub 127.0.0.1:1", "not empty"),
        ("init other hub.example.org", "not HOST:PORT"),
        ("status nowhere", "not a coordinator's"),
    ],
)
def test_a_mistake_is_explained_and_issues_nothing(unchanged, line, complaint):
    assert complaint in unchanged.fedward("hub", f"coordinator {line}", status=1)
    assert CoordinatorHome(unchanged.hub).runs() == [unchanged.run("first")]


def test_a_dealer_elsewhere_is_named_in_the_plan_and_serves_only_plans_that_name_it(made):
    made.fedward("hub", "dealer init dealer dealer.example:8444 --operator 'Data centre'")
    assert "Only an ensemble" in made.fedward(
        "hub", f"coordinator issue hub j {JOINT} --dealer dealer/dealer.json", 1
    )
    made.issue("dealt", f"{JOINT} kind=ensemble --dealer dealer/dealer.json")
    assert "does not name this dealer" in made.fedward(
        "hub", "dealer admit dealer hub/studies/first/plan.json", 1
    )
    made.fedward("hub", "dealer admit dealer hub/studies/dealt/plan.json")
    dealer, plan = DealerHome(made.desk("hub") / "dealer"), made.plan("dealt")
    assert dealer.members() == plan.public_keys
    made.approve("dealt", "north")
    with uplink(made.home("north")) as link:
        made.home("north").announce(services := link.services([plan]))
        way = link_of(made.site("north", "dealt"))
    assert way.dealer_key == dealer.party.public_key != plan.coordinator.public_key
    assert way.address[1] != services.dealer_port


def test_a_rehearsal_cannot_be_given_real_images(made):
    made.issue("trial", f"{JOINT} --rehearsal")
    home, plan = made.home("north"), made.plan("trial")
    real = setup.own_catalogue(home)
    with pytest.raises(PolicyError, match="only generated"):
        approval.approve(home, plan, real)
    made.approve("trial", "north")
    real.save(home.study_folder(plan.study_id) / "catalogue.json")
    with pytest.raises(PolicyError, match="only generated"):
        made.site("north", "trial").catalogue  # noqa: B018


def test_a_rehearsals_model_is_used_only_by_name(made):
    made.issue("trial", f"{JOINT} --rehearsal")
    for study in ("first", "trial"):
        made.approve(study, "north")
    home = made.home("north").folder
    assert (Run(home).plan, Run(home, study="trial").plan) == (made.plan("first"), made.plan("trial"))


def test_calling_a_plan_a_rehearsal_makes_it_another_study(made):
    plan = made.plan("first")
    assert type(plan).model_validate(plan.model_dump() | {"rehearsal": True}).study_id != plan.study_id


def test_a_plan_approved_for_one_coordinator_is_refused_from_another(made):
    made.approve("first", "north")
    plan, home = made.plan("first"), made.home("north")
    LocalGrid()  # Flower makes messages only inside a task.
    route = messages.Route(study=plan.study_id, plan=plan.digest, site="north")
    message = messages.instruct(messages.Evaluate(route=route), node=2, ttl=5)

    def site_under(coordinator):
        config = {HOME_KEY: str(home.folder), COORDINATOR_KEY: coordinator}
        return site_for(message, Context(1, 2, config, RecordDict(), {}))

    assert site_under(plan.coordinator.address).plan == plan
    with pytest.raises(PolicyError, match="another coordinator"):
        site_under(Identity.generate().address)


def test_preflight_names_every_fault_and_its_remedy(made):
    made.approve("first", "north")
    made.allow("north", max_epsilon_per_study=1)
    (made.home("north").folder / "identity.json").chmod(0o644)
    (made.desk("north") / "labels.csv").rename(made.desk("north") / "moved")
    said = made.fedward("north", "site check home", status=1)
    for remedy in ("chmod go-rwx", "Correct it", "Start the coordinator", "change the policy"):
        assert remedy in said


def test_an_open_tunnel_closes_when_its_site_is_shut_out(gateway):
    with uplink(gateway.home("north")) as link:
        address = "127.0.0.1", link.services().dealer_port
        with socket.create_connection(address, 30) as tunnel:
            tunnel.sendall(b"ping")
            assert tunnel.recv(4) == b"ping"
            gateway.behind.allowed.clear()
            assert tunnel.recv(4) == b""
        with socket.create_connection(address, 30) as tunnel:
            assert tunnel.recv(4) == b""


def test_a_site_refuses_a_gateway_with_another_certificate(gateway):
    gateway.fedward("hub", f"coordinator renew hub {gateway.address}")
    gateway.fedward("north", f"site join home {gateway.hub}/consortium.json")
    assert "does not show the coordinator's certificate" in gateway.fedward(
        "north", "site check home", status=1
    )


def test_a_renewed_key_works_once_its_card_is_admitted(gateway):
    gateway.fedward("north", "site card home --renew --out card.json")
    with uplink(gateway.home("north")) as link, pytest.raises(PolicyError):
        link.greet(Greeting())
    gateway.fedward("hub", f"coordinator admit hub {gateway.desk('north')}/card.json")
    gateway.fedward("north", "site check home")
