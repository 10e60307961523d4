"""The mixer for one sample, forward and backward. `..reference` defines what is computed.

A vector holds 16 neighbouring channels. The second direction is the first on views with the tokens reversed.
`table` holds one direction's weights, a row per value of each channel, at the offsets below; its gradient has the
same layout. `selected` is (L, R + 2N), padded to whole vectors: each token's low-rank step, B and C.
"""

from typing import Any

from ..reference import STATES, TAPS
from .simd import (
    LANES,
    LOG2_E,
    Vector,
    add_product,
    exp2,
    inline,
    item,
    kernel,
    lane_sums,
    load,
    registers,
    routine,
    sigmoid,
    softplus,
    splat,
    store,
)

# Numba recompiles only when this file changes, so it holds a digest of simd.py: 9cb6c4ee42c6

Array = Any

CONV_BIAS = TAPS
STEP_BIAS = CONV_BIAS + 1
SKIP = STEP_BIAS + 1
DECAY = SKIP + 1
STEP = DECAY + STATES  # R rows, then the R + 2N rows that select

# Columns of `strip`, which holds one vector of channels for every token.
_STEP, _SLOPE = 0, LANES


@inline
def _rank(table: Array) -> int:
    return (len(table) - STEP - 2 * STATES) // 2


@inline
def _add(array: Array, row: int, column: int, value: Vector) -> None:
    store(array, row, column, load(array, row, column) + value)


@routine
def _clear(array: Array) -> None:
    for row in range(len(array)):
        for column in range(0, array.shape[1], LANES):
            store(array, row, column, splat(0.0))


@inline
def _convolved(v: Array, table: Array, t: int, e: int) -> Vector:
    total = load(table, CONV_BIAS, e)
    for back in range(TAPS):
        if t >= back:
            total += load(table, TAPS - 1 - back, e) * load(v, t - back, e)
    return total


@inline
def _silu_slope(x: Vector, gate: Vector) -> Vector:
    return gate * (1.0 + x * (1.0 - gate))


@routine
def _convolve(v: Array, table: Array, u: Array) -> None:
    for t in range(len(u)):
        for e in range(0, u.shape[1], LANES):
            x = _convolved(v, table, t, e)
            store(u, t, e, x * sigmoid(x))


@routine
def _convolve_backward(v: Array, table: Array, d_u: Array, d_v: Array, d_table: Array) -> None:
    tokens, channels = d_u.shape
    for t in range(tokens):
        for e in range(0, channels, LANES):
            x = _convolved(v, table, t, e)
            d_x = load(d_u, t, e) * _silu_slope(x, sigmoid(x))
            _add(d_table, CONV_BIAS, e, d_x)
            for back in range(TAPS):
                if t >= back:
                    _add(d_table, TAPS - 1 - back, e, d_x * load(v, t - back, e))
                    _add(d_v, t - back, e, d_x * load(table, TAPS - 1 - back, e))


@routine
def _steps(selected: Array, table: Array, e: int, strip: Array) -> None:
    """Work out the step of every token, and the slope of the softplus that gives it."""
    rank = _rank(table)
    for t in range(len(strip)):
        store(strip, t, _SLOPE, load(table, STEP_BIAS, e))
    add_product(strip[:, _SLOPE:], selected[:, :rank], table[STEP:, e:])
    for t in range(len(strip)):
        store(strip, t, _STEP, softplus(load(strip, t, _SLOPE)))


@routine
def _scan(u: Array, selected: Array, table: Array, e: int, strip: Array, y: Array, history: Array) -> None:
    """Add the scan of one vector of channels to `y`. If `history` is not None, keep each token's states there."""
    states, rates = registers(STATES), registers(STATES)
    for k in range(STATES):
        store(states, k, 0, splat(0.0))
        store(rates, k, 0, load(table, DECAY + k, e) * LOG2_E)
    B = _rank(table)
    C = B + STATES
    for t in range(len(u)):
        step, value = load(strip, t, _STEP), load(u, t, e)
        drive = step * value
        total = load(y, t, e) + load(table, SKIP, e) * value
        for k in range(STATES):
            kept = exp2(step * load(rates, k, 0)) * load(states, k, 0)
            state = kept + drive * item(selected, t, B + k)
            store(states, k, 0, state)
            total += state * item(selected, t, C + k)
            if history is not None:
                store(history, t, k * LANES, state)
        store(y, t, e, total)


@routine
def _scan_backward(
    u: Array,
    selected: Array,
    table: Array,
    e: int,
    strip: Array,
    history: Array,
    d_y: Array,
    d_u: Array,
    d_delta: Array,
    d_selected: Array,
    d_table: Array,
) -> None:
    carried, rates, d_rates = registers(STATES), registers(STATES), registers(STATES)
    d_B, d_C = registers(STATES), registers(STATES)
    for k in range(STATES):
        store(carried, k, 0, splat(0.0))
        store(d_rates, k, 0, splat(0.0))
        store(rates, k, 0, load(table, DECAY + k, e) * LOG2_E)
    B = _rank(table)
    C = B + STATES
    for t in range(len(u) - 1, -1, -1):
        step, value, d_out = load(strip, t, _STEP), load(u, t, e), load(d_y, t, e)
        drive = step * value
        d_drive = d_step = splat(0.0)
        for k in range(STATES):
            rate = load(rates, k, 0)
            d_state = load(carried, k, 0) + d_out * item(selected, t, C + k)
            d_before = d_state * exp2(step * rate)
            store(carried, k, 0, d_before)
            d_exponent = d_before * load(history, t - 1, k * LANES)  # the row before the first is zero
            _add(d_rates, k, 0, d_exponent * step)
            d_step += d_exponent * rate
            d_drive += d_state * item(selected, t, B + k)
            store(d_B, k, 0, d_state * drive)
            store(d_C, k, 0, d_out * load(history, t, k * LANES))
        _add(d_selected, t, B, lane_sums(d_B))
        _add(d_selected, t, C, lane_sums(d_C))
        d_raw = (d_step * (1 / LOG2_E) + d_drive * value) * sigmoid(load(strip, t, _SLOPE))
        store(d_delta, t, e, d_raw)
        store(d_u, t, e, d_out * load(table, SKIP, e) + d_drive * step)
        _add(d_table, STEP_BIAS, e, d_raw)
        _add(d_table, SKIP, e, d_out * value)
    for k in range(STATES):
        store(d_table, DECAY + k, e, load(d_rates, k, 0))


@kernel
def forward(
    vz: Array, tables: Array, select_T: Array, out: Array, selections: Array, work: Array, strip: Array
) -> None:
    """Fill `out` (L, E) and `selections` (2, L, padded R + 2N) from `vz` (L, 2E)."""
    tokens, channels = out.shape
    u, y = work[0, :, :channels], work[1, :, :channels]
    _clear(y)
    for direction in range(2):
        way = 1 - 2 * direction
        table, selected = tables[direction, :, :channels], selections[direction, :, :]
        _convolve(vz[::way], table, u)
        _clear(selected)
        add_product(selected, u, select_T[direction, :, :])
        for e in range(0, channels, LANES):
            _steps(selected, table, e, strip)
            _scan(u, selected, table, e, strip, y[::way], None)
    for t in range(tokens):
        for e in range(0, channels, LANES):
            z = load(vz, t, channels + e)
            store(out, t, e, 0.5 * load(y, t, e) * z * sigmoid(z))


@kernel
def backward(
    vz: Array,
    tables: Array,
    step_T: Array,
    selections: Array,
    d_out: Array,
    d_vz: Array,
    d_tables: Array,
    work: Array,
    strip: Array,
    history: Array,
    d_selected: Array,
) -> None:
    """Fill `d_vz` and `d_tables` from `d_out`, working the states out again for one vector of channels at a time."""
    tokens, channels = d_out.shape
    work = work[:, :, :channels]
    u, y, d_y, d_u, d_delta, d_v = work[0], work[1], work[2], work[3], work[4], work[5]
    _clear(y)
    _clear(d_v)
    _clear(history[:1])
    for t in range(tokens):
        for e in range(0, channels, LANES):
            z = load(vz, t, channels + e)
            store(d_y, t, e, 0.5 * load(d_out, t, e) * z * sigmoid(z))
    for direction in range(2):
        way = 1 - 2 * direction
        table, d_table, selected = tables[direction, :, :channels], d_tables[direction], selections[direction]
        rank = _rank(table)
        _clear(d_table)
        _clear(d_selected)
        _convolve(vz[::way], table, u)
        for e in range(0, channels, LANES):
            _steps(selected, table, e, strip)
            _scan(u, selected, table, e, strip, y[::way], history[1:])
            _scan_backward(u, selected, table, e, strip, history[1:], d_y[::way], d_u, d_delta, d_selected, d_table)
        add_product(d_selected[:, : step_T.shape[2]], d_delta, step_T[direction])
        add_product(d_table[STEP : STEP + rank], selected[:, :rank].T, d_delta)
        add_product(d_u, d_selected[:, : rank + 2 * STATES], table[STEP + rank :])
        add_product(d_table[STEP + rank :], d_selected.T, u)
        _convolve_backward(vz[::way], table, d_u, d_v[::way], d_table)
    for t in range(tokens):
        for e in range(0, channels, LANES):
            z = load(vz, t, channels + e)
            store(d_vz, t, e, load(d_v, t, e))
            store(d_vz, t, channels + e, 0.5 * load(d_out, t, e) * load(y, t, e) * _silu_slope(z, sigmoid(z)))
