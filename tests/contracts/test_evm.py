"""The contract with py-evm: what the adapter assumes of its internals, checked against py-evm as it ships."""

import random

import pytest
from eth.db.atomic import AtomicDB
from eth.vm import opcode_values as op
from eth.vm.execution_context import ExecutionContext
from eth.vm.forks.shanghai import ShanghaiState
from eth.vm.message import Message
from eth.vm.transaction_context import BaseTransactionContext
from trie.constants import BLANK_NODE_HASH

from contracts import evm
from contracts.abi import to_hex
from contracts.transaction import MAX_GAS, Transaction

CONTRACT, SENDER = b"\xc0" * 20, b"\x5e" * 20
WORDS = [0, 1, 2, 31, 32, 33, 64, 255, 256, 257, 2**160 - 1, 2**255, 2**256 - 1]
OPCODES = [
    op.ADD,
    op.SUB,
    op.MUL,
    op.LT,
    op.GT,
    op.SLT,
    op.EQ,
    op.AND,
    op.OR,
    op.SHL,
    op.SHR,
    op.NOT,
    op.ISZERO,
]
OPCODES += [op.POP, op.JUMPDEST, op.PUSH0, op.CALLER, op.GAS, op.PC, op.MSIZE, op.SLOAD, op.CALLDATALOAD]
OPCODES += [*range(op.DUP1, op.DUP16 + 1, 3), *range(op.SWAP1, op.SWAP16 + 1, 3)]
RETURN_STACK = b"".join(bytes([op.PUSH1, 32 * place, op.MSTORE]) for place in range(7))
RETURN_STACK += bytes([op.PUSH2, 1, 32, op.PUSH0, op.RETURN])


def ours(code, gas=MAX_GAS, state=None):
    state = {f"{CONTRACT.hex()}:code": code.hex()} | (state or {})
    transaction = Transaction(0, 0, gas, CONTRACT, 0, b"")
    return evm.execute(state, transaction, sender=to_hex(SENDER), block=1, timestamp=1), state


def assert_runs_as_in_py_evm(code, gas=100_000):
    context = ExecutionContext(bytes(20), 1, 1, 0, bytes(32), MAX_GAS, (), 0, 0)
    world = ShanghaiState(AtomicDB(), context, BLANK_NODE_HASH)
    message = Message(gas=gas - 21_000, to=CONTRACT, sender=SENDER, value=0, data=b"", code=code)
    theirs = world.computation_class.apply_message(world, message, BaseTransactionContext(0, SENDER))
    outcome, _ = ours(code, gas)
    assert (outcome.succeeded, outcome.output) == (theirs.is_success, theirs.output), code.hex()
    assert outcome.gas_used == gas - theirs.get_gas_remaining(), code.hex()
    return outcome.succeeded


def random_code(chance):
    def push(word):
        size = chance.randint(max(1, (word.bit_length() + 7) // 8), 32)
        return bytes([op.PUSH0 + size]) + word.to_bytes(size)

    code = b"".join(push(chance.choice(WORDS)) for _ in range(chance.choice([8, 24, 24])))
    for _ in range(30):
        match chance.randrange(8):
            case 0:
                code += push(chance.choice([*WORDS, chance.getrandbits(256)]))
            case 1:
                code += push(chance.randrange(260)) + bytes([chance.choice([op.MLOAD, op.MSTORE])])
            case 2:  # Over one opcode, and now and then to the wrong place.
                target = (len(code) + 5 + (chance.random() < 0.03)).to_bytes(2)
                code += bytes([op.PUSH2, *target, chance.choice([op.JUMP, op.JUMPI]), op.NOT, op.JUMPDEST])
            case _:
                code += bytes([chance.choice(OPCODES)])
    return code + RETURN_STACK


def test_random_code_gives_py_evms_own_result_and_gas():
    chance = random.Random(0)
    results = [
        assert_runs_as_in_py_evm(random_code(chance), chance.choice([21_200, *[10**5] * 5]))
        for _ in range(200)
    ]
    assert 60 < sum(results) < 180


@pytest.mark.parametrize(
    "code",
    [
        [],
        [op.PUSH32, 1],
        [op.POP],
        [op.PUSH0] * 1024 + [op.POP, op.PUSH0, op.SWAP1],
        [op.PUSH0] * 1025,
        [op.PUSH0] * 1024 + [op.DUP1],
        [op.PUSH1, 4, op.JUMP, op.PUSH1, op.JUMPDEST],
        [op.PUSH0, op.PUSH1, 99, op.JUMPI],
        [op.JUMPDEST, op.PUSH0, op.JUMP],
        [op.PUSH0, op.NOT, op.MLOAD],
        [0xFE],
    ],
    ids=range(11),
)
def test_the_edges_of_code_stack_and_gas_are_py_evms(code):
    assert_runs_as_in_py_evm(bytes(code), 25_000)


def test_an_outcome_holds_until_what_it_read_changes_and_never_if_it_read_the_clock():
    outcome, state = ours(bytes([op.PUSH0, op.SLOAD]))
    assert outcome.holds_in(state | {f"{CONTRACT.hex()}:1": "7"})
    assert not outcome.holds_in(state | {f"{CONTRACT.hex()}:0": "7"})
    for clock in (op.TIMESTAMP, op.NUMBER):
        outcome, state = ours(bytes([clock]))
        assert not outcome.holds_in(state)
