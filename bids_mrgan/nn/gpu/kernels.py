# mypy: disable-error-code="no-untyped-def, assignment, var-annotated"
"""Triton kernels for the mixer. `..reference` defines what is computed.

Every launch covers both directions. Their tensors are (2, batch, L, ...), both in the tokens' own order, and the
second direction walks backwards. Arithmetic is float32 whatever is stored. There are no atomic sums: each program
writes its own share of a gradient, so results are repeatable.
"""

import triton
import triton.language as tl

from .. import reference

N = tl.constexpr(reference.STATES)
TAPS = tl.constexpr(reference.TAPS)
LOG2_E = tl.constexpr(1.4426950408889634)  # goes on the right of a product, or the interpreter loses the tensor

_kernel = triton.jit(do_not_specialize=["L"])  # one compilation serves any number of tokens


@triton.jit
def _read(pointer, mask):
    return tl.load(pointer, mask, other=0.0).to(tl.float32)


@triton.jit
def _sigmoid(x):
    return 1.0 / (1.0 + tl.exp2(-x * LOG2_E))


@triton.jit
def _silu_slope(x, gate):
    return gate * (1.0 + x * (1.0 - gate))


@triton.jit
def _softplus(x):
    small = tl.exp2(-tl.abs(x) * LOG2_E)
    s = small / (2.0 + small)  # log(1 + small) = 2 atanh(s), which keeps the digits of a small step
    q = s * s
    series = 2.0 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9 + q * (2 / 11 + q * 0.19)))))
    return tl.where(x < 0, 0.0, x) + s * series


@triton.jit
def _tile(L, TOKENS: tl.constexpr, CHANNELS: tl.constexpr):
    """This program's tokens, their rows among all samples' tokens, its channels, and the number of rows."""
    t = tl.program_id(1) * TOKENS + tl.arange(0, TOKENS)[:, None]
    e = tl.program_id(2) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    return t, tl.program_id(0).to(tl.int64) * L + t, e, tl.num_programs(0).to(tl.int64) * L


@_kernel
def convolve(vz, conv, conv_bias, u, slope, L, E: tl.constexpr, TOKENS: tl.constexpr, CHANNELS: tl.constexpr):
    """u = SiLU(conv(v)), and the slope of that SiLU unless `slope` is None."""
    t, row, e, rows = _tile(L, TOKENS, CHANNELS)
    for direction in tl.static_range(2):
        x = _read(conv_bias + direction * E + e, e < E)
        for back in tl.static_range(TAPS):
            shift = back * (2 * direction - 1)
            v = _read(vz + (row + shift) * 2 * E + e, (t + shift >= 0) & (t + shift < L) & (e < E))
            x = x + v * _read(conv + (direction * TAPS + TAPS - 1 - back) * E + e, e < E)
        gate = _sigmoid(x)
        at = (direction * rows + row) * E + e
        tl.store(u + at, x * gate, (t < L) & (e < E))
        if slope is not None:
            tl.store(slope + at, _silu_slope(x, gate), (t < L) & (e < E))


@_kernel
def gate(vz, y, out, L, E: tl.constexpr, TOKENS: tl.constexpr, CHANNELS: tl.constexpr):
    t, row, e, rows = _tile(L, TOKENS, CHANNELS)
    inside = (t < L) & (e < E)
    z = _read(vz + row * 2 * E + E + e, inside)
    mean = 0.5 * (_read(y + row * E + e, inside) + _read(y + (rows + row) * E + e, inside))
    tl.store(out + row * E + e, mean * z * _sigmoid(z), inside)


@_kernel
def gate_backward(vz, y, d_out, d_y, d_vz, L, E: tl.constexpr, TOKENS: tl.constexpr, CHANNELS: tl.constexpr):
    t, row, e, rows = _tile(L, TOKENS, CHANNELS)
    inside = (t < L) & (e < E)
    z = _read(vz + row * 2 * E + E + e, inside)
    opening = _sigmoid(z)
    half = 0.5 * _read(d_out + row * E + e, inside)
    total = _read(y + row * E + e, inside) + _read(y + (rows + row) * E + e, inside)
    tl.store(d_y + row * E + e, half * z * opening, inside)
    tl.store(d_vz + row * 2 * E + E + e, half * total * _silu_slope(z, opening), inside)


@_kernel
def convolve_backward(
    vz, conv, slope, d_u, d_vz, d_conv, L, E: tl.constexpr, TOKENS: tl.constexpr, CHANNELS: tl.constexpr
):
    """`d_conv` is (programs, 2 * TAPS + 2, E): both directions' taps, then both biases."""
    t, row, e, rows = _tile(L, TOKENS, CHANNELS)
    v = _read(vz + row * 2 * E + e, (t < L) & (e < E))
    d_conv += (tl.program_id(0).to(tl.int64) * tl.num_programs(1) + tl.program_id(1)) * (2 * TAPS + 2) * E + e
    d_v = tl.zeros_like(v)
    for direction in tl.static_range(2):
        for back in tl.static_range(TAPS):
            shift = back * (1 - 2 * direction)
            at, inside = (direction * rows + row + shift) * E + e, (t + shift >= 0) & (t + shift < L) & (e < E)
            d_x = _read(d_u + at, inside) * _read(slope + at, inside)
            tap = direction * TAPS + TAPS - 1 - back
            d_v += d_x * _read(conv + tap * E + e, e < E)
            tl.store(d_conv + tap * E, tl.sum(d_x * v, 0, keep_dims=True), e < E)
            if back == 0:
                tl.store(d_conv + (2 * TAPS + direction) * E, tl.sum(d_x, 0, keep_dims=True), e < E)
    tl.store(d_vz + row * 2 * E + e, d_v, (t < L) & (e < E))


@triton.jit
def _strand(E: tl.constexpr, CHANNELS: tl.constexpr):
    """A scan's sequence among those of both directions, its channels (a column) and its states (a row)."""
    sequence = tl.program_id(2).to(tl.int64) * tl.num_programs(1) + tl.program_id(1)
    return sequence, tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS)[:, None], tl.arange(0, N)[None, :]


@triton.jit
def _own_weights(step_bias, A_log, D, e, k, E: tl.constexpr, CHANNELS: tl.constexpr):
    """Which of the channels `e` exist, and their rows, decay rates in base 2, step biases and skip weights."""
    live = (e < E) | (E % CHANNELS == 0)
    own = tl.program_id(2) * E + e
    rates = -tl.exp(_read(A_log + own * N + k, live)) * LOG2_E
    return live, own, rates, _read(step_bias + own, live), _read(D + own, live)


@triton.jit
def _token(position, L):
    """The token that a scan reads at `position`. Past the end it is the last one, so loads need no mask."""
    position = tl.minimum(position, L - 1)
    return tl.where(tl.program_id(2) == 0, position, L - 1 - position)


@triton.jit
def _is_token(position, L, like):
    """A mask in the shape of `like`. A scalar would do on a GPU, but the interpreter broadcasts one as integers."""
    return position + tl.zeros_like(like) < L


@_kernel
def scan(
    u,
    delta,
    selected,
    step_bias,
    A_log,
    D,
    y,
    checkpoints,
    L,
    E: tl.constexpr,
    R: tl.constexpr,
    CHUNK: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    """Fill `y`. Unless `checkpoints` is None, keep there the states that each chunk of tokens starts from."""
    sequence, e, k = _strand(E, CHANNELS)
    live, _, rates, bias, skip = _own_weights(step_bias, A_log, D, e, k, E, CHANNELS)
    first = sequence * L * E + e
    B = selected + sequence * L * (R + 2 * N) + R + k
    chunks = tl.cdiv(L, CHUNK)
    state = tl.zeros_like(rates)
    chunk = 0
    while chunk < chunks:
        if checkpoints is not None:
            tl.store(checkpoints + ((sequence * chunks + chunk) * E + e) * N + k, state, live)
        # All of a chunk's loads come before its stores, so that they can be in flight together.
        outputs = ()
        for i in tl.static_range(CHUNK):
            t = _token(chunk * CHUNK + i, L)
            value, step = _read(u + first + t * E, live), _softplus(_read(delta + first + t * E, live) + bias)
            state = tl.exp2(step * rates) * state + step * value * tl.load(B + t * (R + 2 * N)).to(tl.float32)
            C_t = tl.load(B + N + t * (R + 2 * N)).to(tl.float32)
            outputs += (tl.sum(state * C_t, 1, keep_dims=True) + skip * value,)
        for i in tl.static_range(CHUNK):
            real = live & _is_token(chunk * CHUNK + i, L, e)
            tl.store(y + first + _token(chunk * CHUNK + i, L) * E, outputs[i], real)
        chunk += 1


@_kernel
def scan_backward(
    u,
    delta,
    selected,
    step_bias,
    A_log,
    D,
    checkpoints,
    d_y,
    d_u,
    d_delta,
    d_BC,
    d_own,
    L,
    E: tl.constexpr,
    R: tl.constexpr,
    CHUNK: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    """Work each chunk's states out again in registers, then walk back through them.

    `d_BC` is (channel blocks, 2, batch, L, 2N). `d_own` has a row per sample: A_log, step_bias and D, flattened.
    """
    sequence, e, k = _strand(E, CHANNELS)
    live, own, rates, bias, skip = _own_weights(step_bias, A_log, D, e, k, E, CHANNELS)
    first = sequence * L * E + e
    B = selected + sequence * L * (R + 2 * N) + R + k
    d_y += tl.program_id(1).to(tl.int64) * L * E + e
    d_B = d_BC + (tl.program_id(0) * 2 * tl.num_programs(1) + sequence) * L * 2 * N + k
    carried, d_rates = tl.zeros_like(rates), tl.zeros_like(rates)
    d_bias, d_skip = tl.zeros_like(bias), tl.zeros_like(bias)
    chunks = tl.cdiv(L, CHUNK)
    chunk = chunks - 1
    while chunk >= 0:
        state = _read(checkpoints + ((sequence * chunks + chunk) * E + e) * N + k, live)
        tape = ()
        for i in tl.static_range(CHUNK):
            t = _token(chunk * CHUNK + i, L)
            value, raw = _read(u + first + t * E, live), _read(delta + first + t * E, live) + bias
            d_out = _read(d_y + t * E, live & _is_token(chunk * CHUNK + i, L, e))  # so tokens past the end add nothing
            B_t, C_t = tl.load(B + t * (R + 2 * N)), tl.load(B + N + t * (R + 2 * N))
            step = _softplus(raw)
            decay = tl.exp2(step * rates)
            tape += ((value, raw, step, d_out, B_t, C_t, decay, state),)
            state = decay * state + step * value * B_t.to(tl.float32)
        for i in tl.static_range(CHUNK - 1, -1, -1):
            t = _token(chunk * CHUNK + i, L)
            real_e, real_k = live & _is_token(chunk * CHUNK + i, L, e), _is_token(chunk * CHUNK + i, L, k)
            value, raw, step, d_out, B_t, C_t, decay, before = tape[i]
            d_state = carried + d_out * C_t.to(tl.float32)
            carried = d_state * decay
            d_exponent = carried * before
            d_rates += d_exponent * step
            d_drive = tl.sum(d_state * B_t.to(tl.float32), 1, keep_dims=True)
            d_raw = (tl.sum(d_exponent * rates, 1, keep_dims=True) * (1 / LOG2_E) + d_drive * value) * _sigmoid(raw)
            d_bias += d_raw
            d_skip += d_out * value
            tl.store(d_delta + first + t * E, d_raw, real_e)
            tl.store(d_u + first + t * E, d_out * skip + d_drive * step, real_e)
            tl.store(d_B + t * 2 * N, tl.sum(d_state * (step * value), 0, keep_dims=True), real_k)
            tl.store(d_B + N + t * 2 * N, tl.sum(state * d_out, 0, keep_dims=True), real_k)
            state = before
        chunk -= 1
    d_own += tl.program_id(1).to(tl.int64) * 2 * E * (N + 2)
    tl.store(d_own + own * N + k, d_rates * rates * (1 / LOG2_E), live)
    tl.store(d_own + 2 * E * N + own, d_bias, live)
    tl.store(d_own + 2 * E * (N + 1) + own, d_skip, live)
