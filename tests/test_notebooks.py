from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))


def test_the_three_notebooks_are_committed_without_outputs():
    cells = [cell for path in NOTEBOOKS for cell in nbformat.read(path, as_version=4).cells]
    assert len(NOTEBOOKS) == 3
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.flower
@pytest.mark.xdist_group("notebooks")
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_and_plots(path, tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):  # Or a kernel that the user installed would be taken.
        monkeypatch.setenv(name, str(tmp_path / "settings"))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    (folder := tmp_path / "notebooks").mkdir()
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) >= 3
    assert [child.name for child in folder.iterdir()] == ["runs"]
