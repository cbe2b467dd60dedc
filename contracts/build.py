"""Compiles the Solidity into the shipped JSON: `python -m contracts.build`. It needs Node and py-solc-x."""

import json
from pathlib import Path

import solcx

from contracts.abi import SHIPPED
from fedward_core.files import write_atomically

SOLIDITY = Path(__file__).parent / "solidity"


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


def compile_contract(folder: Path, name: str) -> str:
    """The ABI and creation code of the contract `name` in `folder`, as JSON."""
    request = request_for(folder)
    built = solcx.compile_standard(request, solc_binary=SOLIDITY / "solc")["contracts"][f"{name}.sol"][name]
    shipped = {"format": 1, "abi": built["abi"], "bytecode": built["evm"]["bytecode"]["object"]}
    return json.dumps(shipped, indent=1) + "\n"


if __name__ == "__main__":
    write_atomically(SHIPPED, compile_contract(SOLIDITY, "Study"))
