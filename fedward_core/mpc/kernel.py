"""The one compiled loop: a matrix product modulo 2^64, which neither BLAS nor numpy does quickly.

LLVM compiles it for this processor in a few hundredths of a second, so there is no cache to go stale.
"""

import ctypes
import threading
from collections.abc import Callable, Sequence
from functools import cache
from itertools import batched

import numpy as np
from llvmlite import binding, ir

from fedward_core.mpc.layers import PANEL

_WORD = ir.IntType(64)
_VECTOR = ir.VectorType(_WORD, PANEL)
_HALVES = ir.VectorType(ir.IntType(32), 2 * PANEL)
_compiling = threading.Lock()


def gathered_product(
    x: np.ndarray, starts: np.ndarray, taps: np.ndarray, panels: np.ndarray, depthwise: bool = False
) -> np.ndarray:
    """`x[starts[:, None] + taps] @ weights`, without ever holding the gathered matrix.

    `x` is flat, and `panels[p, k, j]` is the weight of tap `k` for output channel `p * PANEL + j`.
    If `depthwise`, each output channel reads `x` that many places further on.
    """
    with _compiling:
        _, multiply, tile = _compile(depthwise, in_halves=not _multiplies_whole_words())
    x, panels = (np.ascontiguousarray(array, np.uint64) for array in (x, panels))
    taps = np.ascontiguousarray(taps, np.int64)
    rows = np.zeros(-(-len(starts) // tile) * tile, np.int64)
    rows[: len(starts)] = starts
    # The compiled loop checks no index itself.
    furthest = starts.max() + taps.max() + (len(panels) * PANEL - 1 if depthwise else 0)
    inside = min(starts.min(), taps.min()) >= 0 and furthest < x.size
    if not inside or panels.shape[1:] != (len(taps), PANEL) or not panels.size:
        raise ValueError("The taps do not fit the input or the weights.")
    out = np.empty((len(rows), len(panels) * PANEL), np.uint64)
    addresses = (array.ctypes.data for array in (x, rows, taps, panels, out))
    multiply(*addresses, len(rows), len(taps), len(panels))
    return out[: len(starts)]


@cache
def _multiplies_whole_words() -> bool:
    """Whether this processor has an instruction that multiplies vectors of 64-bit words."""
    return bool(binding.get_host_cpu_features().get("avx512dq"))


@cache
def _compile(depthwise: bool, *, in_halves: bool) -> tuple[object, Callable[..., None], int]:
    """The engine that owns the code, the function (ctypes releases the GIL for it), and its rows per tile."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    tile = 1 if in_halves else 8  # As many rows of sums as the vector registers hold.
    machine = binding.Target.from_default_triple().create_target_machine(
        cpu=binding.get_host_cpu_name(), features=binding.get_host_cpu_features().flatten(), jit=True
    )
    source = _source(tile, depthwise, in_halves)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(source)), machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5, *[ctypes.c_int64] * 3)
    return engine, signature(engine.get_function_address("multiply")), tile


def _source(tile: int, depthwise: bool, in_halves: bool) -> ir.Module:
    """For each panel, for each tile of rows, for each tap: `sums[row] += x[start[row] + tap] * weights`."""
    module = ir.Module()
    signature = ir.FunctionType(ir.VoidType(), [_WORD.as_pointer()] * 5 + [_WORD] * 3)
    function = ir.Function(module, signature, "multiply")
    x, starts, taps, panels, out, row_count, tap_count, panel_count = function.args
    code = ir.IRBuilder(function.append_basic_block())

    def loop(
        stop: ir.Value, step: int, body: Callable[..., list[ir.Value]], sums: Sequence[ir.Type] = ()
    ) -> list[ir.Value]:
        """Run `body(index, *sums)` at least once, feeding it the sums that it last returned."""
        before = code.block
        inside = code.append_basic_block()
        after = code.append_basic_block()
        code.branch(inside)
        code.position_at_end(inside)
        state = [code.phi(kind) for kind in [_WORD, *sums]]
        results = body(*state)
        following = code.add(state[0], _WORD(step))
        for variable, value in zip(state, [following, *results], strict=True):
            variable.add_incoming(variable.type(None), before)
            variable.add_incoming(value, code.block)
        code.cbranch(code.icmp_signed("<", following, stop), inside, after)
        code.position_at_end(after)
        return results

    def vector_at(array: ir.Value, row: ir.Value, width: ir.Value, column: ir.Value) -> ir.Value:
        return code.gep(code.bitcast(array, _VECTOR.as_pointer()), [code.add(code.mul(row, width), column)])

    def spread(word: ir.Value) -> ir.Value:
        first = code.insert_element(_VECTOR(None), word, _WORD(0))
        return code.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), PANEL)(None))

    def fill_tile(panel: ir.Value, first_row: ir.Value) -> list[ir.Value]:
        rows = [code.add(first_row, _WORD(offset)) for offset in range(tile)]
        windows = [code.gep(x, [code.load(code.gep(starts, [row]))]) for row in rows]

        def read(address: ir.Value) -> ir.Value:
            if depthwise:
                return code.load(code.gep(code.bitcast(address, _VECTOR.as_pointer()), [panel]), align=8)
            return spread(code.load(address))

        def add_tap(tap: ir.Value, *sums: ir.Value) -> list[ir.Value]:
            weights = code.load(vector_at(panels, panel, tap_count, tap), align=8)
            offset = code.load(code.gep(taps, [tap]))
            values = [read(code.gep(window, [offset])) for window in windows]
            if in_halves:
                terms = [term for value in values for term in _half_products(code, value, weights)]
            else:
                terms = [code.mul(value, weights) for value in values]
            return list(map(code.add, sums, terms, strict=True))

        totals = loop(tap_count, 1, add_tap, sums=([_VECTOR, _HALVES] if in_halves else [_VECTOR]) * tile)
        if in_halves:
            totals = [_joined(code, *pair) for pair in batched(totals, 2, strict=True)]
        for row, total in zip(rows, totals, strict=True):
            code.store(total, vector_at(out, row, panel_count, panel), align=8)
        return []

    loop(panel_count, 1, lambda panel: loop(row_count, tile, lambda row: fill_tile(panel, row)))
    code.ret_void()
    return module


def _half_products(code: ir.IRBuilder, first: ir.Value, second: ir.Value) -> tuple[ir.Value, ir.Value]:
    """The terms of (a + 2^32 b)(c + 2^32 d) modulo 2^64, in two instructions: ac, and bc beside ad."""
    low = _VECTOR(2**32 - 1)
    halves = code.bitcast(first, _HALVES)
    swapped = code.shuffle_vector(halves, halves, _HALVES([place ^ 1 for place in range(2 * PANEL)]))
    crossed = code.mul(swapped, code.bitcast(second, _HALVES))
    return code.mul(code.and_(first, low), code.and_(second, low)), crossed


def _joined(code: ir.IRBuilder, lows: ir.Value, crossed: ir.Value) -> ir.Value:
    """ac + 2^32 (bc + ad), from sums of `_half_products`."""
    words = code.bitcast(crossed, _VECTOR)
    return code.add(lows, code.shl(code.add(words, code.lshr(words, _VECTOR(32))), _VECTOR(32)))
