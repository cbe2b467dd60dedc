"""The SuperLink does not answer for a lost node, and passes on every reply that a site sends."""

from fedward.run import Run
from fedward_core.state import StudyState
from strategies import exchange
from tests.support.studies import HEAD, LocalGrid, deliver, instruction_of, notes_of, run_study

FOUR = (*HEAD, "partition.hospitals=4", "data.generated=200")


def test_a_site_that_goes_offline_is_not_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr(exchange, "_RECOUNT_SECONDS", 0)
    online = set(range(2, 6))

    def courier(message):
        instruction = instruction_of(message)
        if message.metadata.dst_node_id == 2 and getattr(instruction, "terms", None):
            online.discard(2)
            return None
        return deliver(message)

    grid = LocalGrid(courier)
    grid.get_node_ids = lambda: online
    run = run_study(tmp_path, *FOUR, grid=grid)
    assert StudyState.load(run).status == "completed"
    assert "offline (round 0)" in notes_of(run)
    assert "deadline" not in notes_of(run)


def test_a_second_reply_to_a_message_is_ignored(tmp_path):
    grid = LocalGrid()
    pull = grid.pull_messages
    grid.pull_messages = lambda: 2 * pull()
    run = run_study(tmp_path, *FOUR, grid=grid)
    assert [len(version.contributors) for version in Run(run).versions()] == [4, 4, 4]
