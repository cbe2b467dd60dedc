"""Compiles the Solidity into the shipped JSON, if Slither passes it: `python -m contracts.build`.

It needs Node and py-solc-x, and the tools that `make test` installs.
"""

import hashlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import solcx

from contracts.abi import SHIPPED
from fedward_core.files import write_atomically

SOLIDITY = Path(__file__).parent / "solidity"
SLITHER = Path(__file__).parents[1] / ".tools" / "slither" / "bin" / "slither"
SETTINGS = {
    "evmVersion": "shanghai",
    "viaIR": True,
    "optimizer": {"enabled": True, "runs": 1000},
    # Without the source hash, a changed comment leaves deployed studies verifiable.
    "metadata": {"appendCBOR": False},
    "outputSelection": {"*": {"*": ["abi", "evm.bytecode.object"]}},
}


def request_for(folder: Path) -> dict[str, object]:
    """The compiler's standard JSON input."""
    sources = {path.name: {"content": path.read_text()} for path in sorted(folder.glob("*.sol"))}
    return {"language": "Solidity", "sources": sources, "settings": SETTINGS}


def build_digest(folder: Path, abi: object, bytecode: str) -> str:
    """Ties compiled code to its sources, so that a change to either shows without compiling again."""
    return hashlib.sha256(json.dumps([request_for(folder), abi, bytecode]).encode()).hexdigest()


def compile_contract(folder: Path, name: str) -> str:
    """The ABI and creation code of the contract `name` in `folder`, as JSON."""
    request = request_for(folder)
    built = solcx.compile_standard(request, solc_binary=SOLIDITY / "solc")["contracts"][f"{name}.sol"][name]
    abi = built["abi"]
    bytecode = built["evm"]["bytecode"]["object"]
    shipped = {"format": 1, "build": build_digest(folder, abi, bytecode), "abi": abi, "bytecode": bytecode}
    return json.dumps(shipped, indent=1) + "\n"


def serious_findings() -> list[str]:
    """What Slither reports with medium or high severity."""
    # Slither reads only the syntax tree, so it need not wait for the optimiser.
    request = request_for(SOLIDITY) | {"settings": {"evmVersion": SETTINGS["evmVersion"], "viaIR": True}}
    options = "--compile-force-framework", "solc-json", "--solc", str(SOLIDITY / "solc"), "--json", "-"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "request.json"
        path.write_text(json.dumps(request))
        result = subprocess.run(
            [SLITHER, path, *options], cwd=SOLIDITY, capture_output=True, text=True, timeout=300
        )
    report = json.loads(result.stdout or "{}")
    # It always has something minor to say, such as that the contract reads the time.
    if not (findings := report.get("results", {}).get("detectors")):
        return [f"Slither did not analyse the contract: {report.get('error') or result.stderr}"]
    return [each["description"] for each in findings if each["impact"] in ("High", "Medium")]


if __name__ == "__main__":
    if serious := serious_findings():
        sys.exit("\n".join(serious))
    write_atomically(SHIPPED, compile_contract(SOLIDITY, "Study"))
