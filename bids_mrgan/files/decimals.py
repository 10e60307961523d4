"""A Numba kernel that reads plain decimal numbers, each rounded to the nearest float.

A number is its digits, as one 64-bit integer, times a power of ten. The leading bits of that product bound it from
both sides, and if both bounds round to the same float, so does the number: the idea of Eisel and Lemire's parser.
Any other cell is handed back as text, for a general parser to read or refuse.
"""

from fractions import Fraction
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, njit, types, uint64
from numba.cpython.unsafe import numbers
from numpy.typing import NDArray

from ..compiling import cached_kernel

# Numba's annotations count an intrinsic's typing context among the arguments of a call.
intrinsic: Any = extending.intrinsic
leading_zeros: Any = numbers.leading_zeros
trailing_zeros: Any = numbers.trailing_zeros

_WINDOW = 32  # the bytes that are loaded at once
_MARGIN = 2 * _WINDOW  # more than loads reach before or after a row
_LOWEST, _HIGHEST = -37, 19  # with up to 19 digits, these powers of ten give normal numbers even in float32
_NOT_PLAIN = 10_000  # in place of a power of ten, and far out of that range
_MINUS, _PLUS, _POINT, _E, _ZERO, _N, _SLASH, _A = b"-+.e0n/a"
_POWERS = [Fraction(10) ** power for power in range(_LOWEST, _HIGHEST + 1)]
_SCALES = np.array([2.0 ** (np.frexp(float(power))[1] + 1) for power in _POWERS])
# The leading bits of each power of ten, in two words: it is (those, plus under 1) x its scale / 2**128.
_LEADING = np.array([divmod(p * 2**128 // Fraction(s), 2**64) for p, s in zip(_POWERS, _SCALES, strict=True)], "u8")
_HALVES = np.outer([1, -1], 0.5 ** np.arange(64))  # with the sign, which would otherwise be an unpredictable branch
_BYTES = ir.VectorType(ir.IntType(8), _WINDOW)
_inline = njit(forceinline=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]


def read_decimals(
    text: bytes, rows: NDArray[np.intp], separator: str, values: NDArray[Any]
) -> tuple[NDArray[np.bool_], bytes]:
    """Fill (rows, cells) `values`. Return which were left unread, and their text, each ending with `separator`.

    `rows` holds each row's start and stop in `text`. An empty or `n/a` cell is NaN. A row with another number of cells
    raises ValueError.
    """
    unread = np.zeros(values.shape, bool)
    return unread, _read(np.frombuffer(text, np.uint8), rows, ord(separator), values, unread).tobytes()


def _window(context: Any, builder: Any, signature: Any, arguments: Any, offset: int = 0) -> Any:
    """Load the bytes of the first argument, from `offset` after the second."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    address = builder.gep(data, [builder.add(arguments[1], arguments[1].type(offset))])
    return builder.load(builder.bitcast(address, _BYTES.as_pointer()), align=1)


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_BYTES(None), builder.trunc(value, _BYTES.element), ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), _WINDOW)(None))


@intrinsic
def _among(_: Any, codes: Any, start: Any, lowest: Any, count: Any) -> Any:
    """A bit for each byte of the window at `start`, first byte lowest: is it one of `count` codes from `lowest`?"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        shifted = builder.sub(_window(context, builder, signature, arguments), _spread(builder, arguments[2]))
        inside = builder.icmp_unsigned("<", shifted, _spread(builder, arguments[3]))
        return builder.zext(builder.bitcast(inside, ir.IntType(_WINDOW)), ir.IntType(64))

    return types.int64(codes, types.intp, types.intp, types.intp), generate


@intrinsic
def _digits(_: Any, codes: Any, end: Any, count: Any, decimals: Any) -> Any:
    """The `count` digits before `end`, as four numbers of eight. A point comes before the last `decimals` of them."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        after, before = (_window(context, builder, signature, arguments, -_WINDOW - n) for n in (0, 1))
        from_end = _BYTES(list(range(_WINDOW))[::-1])
        is_digit, is_decimal = (builder.icmp_signed("<", from_end, _spread(builder, n)) for n in arguments[2:])
        digits = builder.sub(builder.select(is_decimal, after, before), _BYTES([_ZERO] * _WINDOW))
        groups = builder.select(is_digit, digits, _BYTES(None))
        for size in (1, 2, 4):  # join neighbouring groups of that many digits; the earlier lies in the lower half
            pairs = ir.VectorType(ir.IntType(16 * size), _WINDOW // 2 // size)
            mask, ten, half = (pairs([n] * pairs.count) for n in (256**size - 1, 10**size, 8 * size))
            groups = builder.bitcast(groups, pairs)
            groups = builder.add(builder.mul(builder.and_(groups, mask), ten), builder.lshr(groups, half))
        parts = [builder.extract_element(groups, ir.IntType(32)(n)) for n in range(4)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(uint64, 4)(codes, types.intp, types.intp, types.intp), generate


@intrinsic
def _high_product(_: Any, first: Any, second: Any) -> Any:
    """The upper half of a 128-bit product."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(argument, wide) for argument in arguments))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return uint64(uint64, uint64), generate


@_inline
def _exponent(codes: Any, start: int, stop: int) -> Any:
    """The value of an ending such as e-05, or `_NOT_PLAIN` for any other text."""
    sign = codes[uint64(start + 1)]
    count = stop - start - 1 - ((sign == _MINUS) | (sign == _PLUS))
    is_exponent = codes[uint64(start)] | 0x20 == _E and 0 < count <= 3
    if not is_exponent or trailing_zeros(~_among(codes, stop - count, _ZERO, 10)) < count:
        return _NOT_PLAIN
    return np.int64(_digits(codes, stop, count, count)[3]) * (-1 if sign == _MINUS else 1)


@_inline
def _spelling(codes: Any, start: int, stop: int) -> tuple[Any, int]:
    """The digits of the number between `start` and `stop` as one integer, and its power of ten, or `_NOT_PLAIN`."""
    start += codes[uint64(start)] == _MINUS
    marks = ~_among(codes, start, _ZERO, 10)
    length = count = decimals = trailing_zeros(marks)
    power = 0
    if codes[uint64(start + length)] == _POINT:
        length = trailing_zeros(marks & (marks - 1))
        count, decimals = length - 1, length - 1 - count
        power = -decimals
    parts = _digits(codes, start + length, count, decimals)
    if start + length != stop:
        power += _exponent(codes, start + length, stop)
    fits = 0 < count < _WINDOW - 1 and parts[0] == 0 and parts[1] < 1000
    return parts[1] * uint64(10**16) + parts[2] * uint64(10**8) + parts[3], power if fits else _NOT_PLAIN


@_inline
def _store(digits: Any, power: int, negative: bool, values: Any, place: Any) -> bool:
    """Store digits x 10**power, and say whether its rounding is certain."""
    shift, row, rounded = leading_zeros(digits | uint64(1)), uint64(power - _LOWEST), values.dtype.type
    lower = np.int64(_high_product(digits << shift, _LEADING[row, 0]))
    upper = lower + 2  # cutting the power of ten short loses under 1, and so does cutting the product
    if rounded(lower) != rounded(upper):
        lower, upper = _closer_bounds(digits << shift, _LEADING[row, 0], _LEADING[row, 1])
    values[place] = rounded(lower) * (_HALVES[uint64(negative), shift] * _SCALES[row])
    return rounded(lower) == rounded(upper) or digits == 0


@_inline
def _closer_bounds(digits: Any, first: Any, second: Any) -> tuple[Any, Any]:
    """Bounds from both words of a power of ten. A set last bit stands for any that follow it."""
    low = digits * first + _high_product(digits, second)
    high = _high_product(digits, first) + uint64(low < digits * first)
    return np.int64(high | uint64(low != 0)), np.int64(high + uint64(low + uint64(2) < low)) | 1


@_inline
def _is_missing(codes: Any, start: int, stop: int) -> bool:
    return start == stop or (stop - start, codes[start], codes[start + 1], codes[start + 2]) == (3, _N, _SLASH, _A)


@_inline
def _find_starts(codes: Any, end: int, separator: int, starts: Any) -> None:
    """Fill `starts`, after its first, with the place that follows each separator of a row."""
    count = 1
    for window in range(_MARGIN, end, _WINDOW):
        found = _among(codes, window, separator, 1) & ((1 << min(end - window, _WINDOW)) - 1)
        while found:
            starts[uint64(min(count, len(starts) - 1))] = window + trailing_zeros(found) + 1
            count, found = count + 1, found & (found - 1)
    if count != len(starts):
        raise ValueError("a row has another number of cells")


@_inline
def _append(codes: Any, start: int, stop: int, separator: int, text: Any, length: int) -> int:
    """Put some `codes` and a separator after the first `length` of `text`, and return its new length."""
    for index in range(stop - start):
        text[uint64(length + index)] = codes[uint64(start + index)]
    text[length + stop - start] = separator
    return length + stop - start + 1


@cached_kernel(nogil=True, error_model="numpy")
def _read(text: Any, rows: Any, separator: int, values: Any, unread: Any) -> Any:
    sizes, width = rows[:, 1] - rows[:, 0] + 1, values.shape[1]
    rest, length, line = np.empty(sizes.sum(), np.uint8), 0, np.zeros(sizes.max() + 2 * _MARGIN, np.uint8)
    starts, digits, powers = np.full(width + 1, _MARGIN), np.empty(width, np.uint64), np.empty(width, np.int64)
    for row in range(len(rows)):
        _find_starts(line, _append(text, rows[row, 0], rows[row, 1], separator, line, _MARGIN), separator, starts)
        own = values[row]
        # Two short loops, since the processor then works on several cells at once.
        for cell in range(width):
            digits[cell], powers[cell] = _spelling(line, starts[cell], starts[cell + 1] - 1)
        for cell in range(width):
            start, stop, power = starts[cell], starts[cell + 1] - 1, powers[cell]
            is_plain = _LOWEST <= power <= _HIGHEST
            if not (is_plain and _store(digits[cell], power, line[uint64(start)] == _MINUS, own, cell)):
                own[cell] = np.nan
                if not _is_missing(line, start, stop):
                    unread[row, cell], length = True, _append(line, start, stop, separator, rest, length)
    return rest[:length]
