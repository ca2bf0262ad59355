"""From a value's text to its key, its number or its place in a table of words."""

from collections.abc import Mapping

import numpy as np

from pdtrain.core.arrays import I64x2, I64x2In, U8In
from pdtrain.core.jit import inline
from pdtrain.data.scan import MINUS, PLUS, POINT, ZERO, byte_at, word_at

# XXH64's primes.
_P1 = np.uint64(0x9E3779B185EBCA87)
_P2 = np.uint64(0xC2B2AE3D27D4EB4F)
_P3 = np.uint64(0x165667B19E3779F9)
_P4 = np.uint64(0x85EBCA77C2B2AE63)
_P5 = np.uint64(0x27D4EB2F165667C5)

_ONES = np.uint64(0x0101010101010101)
_TOPS = np.uint64(0x8080808080808080)
_POWERS = np.array([float(f"1e{exponent}") for exponent in range(101)])
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_FNV_START, _FNV_PRIME = 0x4BF29CE484222325, 0x100000001B3


@inline
def _rotate(word: np.uint64, bits: int) -> np.uint64:
    return (word << np.uint64(bits)) | (word >> np.uint64(64 - bits))


@inline
def _round(state: np.uint64, word: np.uint64) -> np.uint64:
    return _rotate(state + word * _P2, 31) * _P1


@inline
def _absorb(state: np.uint64, word: np.uint64) -> np.uint64:
    return _rotate(state ^ _round(np.uint64(0), word), 27) * _P1 + _P4


@inline
def _avalanche(state: np.uint64) -> np.uint64:
    state = (state ^ (state >> np.uint64(33))) * _P2
    state = (state ^ (state >> np.uint64(29))) * _P3
    return state ^ (state >> np.uint64(32))


@inline
def hash_word(word: np.uint64, seed: np.uint64) -> np.uint64:
    """Return the XXH64 of eight bytes."""
    return _avalanche(_absorb(seed + _P5 + np.uint64(8), word))


@inline
def _xxh64(text: U8In, at: int, end: int, seed: np.uint64) -> np.uint64:
    length, state = np.uint64(end - at), seed + _P5
    if end - at >= 32:
        a, b, c, d = seed + _P1 + _P2, seed + _P2, seed, seed - _P1
        while end - at >= 32:
            a, b = _round(a, word_at(text, at)), _round(b, word_at(text, at + 8))
            c, d = _round(c, word_at(text, at + 16)), _round(d, word_at(text, at + 24))
            at += 32
        state = _rotate(a, 1) + _rotate(b, 7) + _rotate(c, 12) + _rotate(d, 18)
        for lane in (a, b, c, d):
            state = (state ^ _round(np.uint64(0), lane)) * _P1 + _P4
    state += length
    while end - at >= 8:
        state = _absorb(state, word_at(text, at))
        at += 8
    if end - at >= 4:
        state = _rotate(state ^ ((word_at(text, at) & np.uint64(0xFFFFFFFF)) * _P1), 23) * _P2 + _P3
        at += 4
    while at < end:
        state = _rotate(state ^ (np.uint64(byte_at(text, at)) * _P5), 11) * _P1
        at += 1
    return _avalanche(state)


@inline
def drop_zero_fraction(text: U8In, start: int, end: int, point: int) -> int:
    """Return where the text ends without the `.0` of an integer such as `7.0` or `-7.00`."""
    mark = end - 1
    while mark > start and byte_at(text, mark) == ZERO:
        mark -= 1
    if mark <= start or mark == end - 1:
        return end
    if byte_at(text, mark) != point and byte_at(text, mark) != POINT:
        return end
    at = start + (byte_at(text, start) == MINUS)
    if at == mark:
        return end
    while at < mark and 0 <= byte_at(text, at) - ZERO <= 9:
        at += 1
    return mark if at == mark else end


@inline
def key_of(text: U8In, start: int, end: int, seed: np.uint64, point: int) -> np.uint64:
    return _xxh64(text, start, drop_zero_fraction(text, start, end, point), seed)


@inline
def quick_key(word: np.uint64, length: int, seed: np.uint64) -> tuple[np.uint64, bool]:
    """Return `key_of` and True for a text that is empty, or eight bytes without a decimal mark.

    `word` is the text's first eight bytes. There is no branch here, so a loop can be vectorised.
    """
    marks = (word | _ONES * np.uint64(2)) ^ _ONES * np.uint64(POINT)  # zero for , and .
    is_full = (length == 8) & ((marks - _ONES) & ~marks & _TOPS == 0)
    full = _absorb(seed + _P5 + np.uint64(8), word)
    state = full if length else seed + _P5
    return _avalanche(state), is_full | (length == 0)


@inline
def integer_of(text: U8In, start: int, end: int) -> tuple[np.uint64, bool]:
    """Read an unsigned 64-bit integer, and say whether the text is one. An empty text is 0."""
    value = np.uint64(0)
    for at in range(start, end):
        digit = np.uint64(byte_at(text, at) - ZERO)
        if digit > np.uint64(9):
            return value, False
        if at - start >= 19 and value > (~digit) // np.uint64(10):
            return value, False
        value = value * np.uint64(10) + digit
    return value, True


@inline
def quick_number(word: np.uint64, length: int) -> tuple[float, bool]:
    """Return `number_of` and True for a text of up to eight digits. There is no branch here."""
    half = np.uint64(32 - 4 * length & 63)
    digits = (word ^ _ONES * np.uint64(ZERO)) << half << half
    fits = (length <= 8) & ((digits + _ONES * np.uint64(0x76) | digits) & _TOPS == 0)
    digits = (digits * np.uint64(2561) >> np.uint64(8)) & np.uint64(0x00FF00FF00FF00FF)
    digits = (digits * np.uint64(6553601) >> np.uint64(16)) & np.uint64(0x0000FFFF0000FFFF)
    whole = np.float64(np.int32(digits * np.uint64(42949672960001) >> np.uint64(32)))
    return float(whole if length else np.nan), fits


@inline
def number_of(text: U8In, start: int, end: int, point: int) -> float:
    """Read a number. An empty text gives NaN; one that is no float32 number gives infinity."""
    number, fits = quick_number(word_at(text, start), end - start)
    return number if fits else _decimal(text, start, end, point)


@inline
def _decimal(text: U8In, at: int, end: int, point: int) -> float:
    sign = byte_at(text, at)
    at += (sign == MINUS) | (sign == PLUS)
    mantissa = exponent = digits = fraction = 0
    while at < end:
        digit = byte_at(text, at) - ZERO
        if 0 <= digit <= 9:
            digits += 1
            if mantissa < 100_000_000_000_000_000:
                mantissa, exponent = mantissa * 10 + digit, exponent - fraction
            else:
                exponent += 1 - fraction
        elif digit + ZERO == point and not fraction:
            fraction = 1
        else:
            break
        at += 1
    if digits == 0:
        return np.inf
    if at < end:
        if byte_at(text, at) | 32 != ord("e") or at + 1 == end:
            return np.inf
        power_sign, power = byte_at(text, at + 1), 0
        at += 1 + ((power_sign == MINUS) | (power_sign == PLUS))
        if at == end:
            return np.inf
        while at < end:
            digit = byte_at(text, at) - ZERO
            if not 0 <= digit <= 9:
                return np.inf
            power, at = min(power * 10 + digit, 1 << 40), at + 1
        exponent += -power if power_sign == MINUS else power
    factor = _POWERS[min(abs(exponent), 100)]
    value = mantissa / factor if exponent < 0 else mantissa * factor
    if np.float32(value) > _FLOAT32_MAX:
        return np.inf
    return float(-value if sign == MINUS else value)


def word_table(words: Mapping[bytes, int]) -> I64x2:
    """Make the open-addressing table that `look_up` reads. Values must not be negative."""
    table = np.full((1 << (4 * len(words)).bit_length(), 2), -1, np.int64)
    for word, value in words.items():
        state = _FNV_START
        for byte in word:
            state = (state ^ byte) * _FNV_PRIME % 2**63
        place = state
        while table[place % len(table), 1] >= 0:
            place += 1
        table[place % len(table)] = state, value
    return table


@inline
def look_up(table: I64x2In, text: U8In, start: int, end: int, lower: bool) -> int:
    """Return a word's value, or -1. With `lower`, ASCII capitals are read as small letters."""
    unsigned = np.uint64(_FNV_START)  # signed overflow is undefined in a kernel
    for at in range(start, end):
        byte = byte_at(text, at)
        if lower and ord("A") <= byte <= ord("Z"):
            byte += 32
        unsigned = (unsigned ^ np.uint64(byte)) * np.uint64(_FNV_PRIME)
    state = np.int64(unsigned & np.uint64(0x7FFFFFFFFFFFFFFF))
    place = state & (len(table) - 1)
    while table[place, 1] >= 0 and table[place, 0] != state:
        place = (place + 1) & (len(table) - 1)
    return int(table[place, 1])
