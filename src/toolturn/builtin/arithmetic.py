"""Arithmetic on fractions that know how far they can be trusted. Every number is bounded.

What is not exact is worked out in the current `decimal` context, which should be `CONTEXT`.
"""

import decimal
import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

MAX_DIGITS = 4000
_MAX_BITS = int(MAX_DIGITS * math.log2(10))
_TRAPS = [decimal.InvalidOperation, decimal.DivisionByZero, decimal.Overflow, decimal.Underflow]
CONTEXT = decimal.Context(prec=60, Emin=-MAX_DIGITS, Emax=MAX_DIGITS, traps=_TRAPS)

_SHOWN_DIGITS = 30
_FLOAT_DIGITS = 15
_SOUND_DIGITS = {_SHOWN_DIGITS: 55, _FLOAT_DIGITS: 15}
"""For each precision that is shown, the digits after which rounding error may begin."""
MAX_ANGLE = 10**40
_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494")
_E = Fraction("2.71828182845904523536028747135266249775724709369995957496697")


class Number(NamedTuple):
    value: Fraction
    digits: int | None = None
    """How many digits are shown. None where it is exact."""

    def trusted(self) -> Fraction:
        """Without this, floor(sqrt(3) ** 2) would turn on a last digit that is wrong."""
        if self.digits is None:
            return self.value
        return Fraction(decimal.Context(_SOUND_DIGITS[self.digits]).plus(_decimal(self.value)))

    def __str__(self) -> str:
        terminates = pow(10, _MAX_BITS, self.value.denominator) == 0
        exact_digits = 2 * _MAX_BITS if terminates else _SHOWN_DIGITS
        digits = self.digits or exact_digits
        with decimal.localcontext(prec=digits):
            result = _decimal(self.value).normalize()
        return format(result, "f" if abs(result.adjusted()) < digits else "e")


CONSTANTS = {"pi": Number(_PI, _SHOWN_DIGITS), "e": Number(_E, _SHOWN_DIGITS)}
Operation = Callable[..., Number]


def number(value: Any, *sources: Number, digits: int | None = None) -> Number:
    """A result, which is no more precise than what it came from."""
    exact = Fraction(value)
    if _bits(exact) > _MAX_BITS:
        exact = Fraction(_decimal(exact))
        digits = digits or _SHOWN_DIGITS
    limits = [digits, *(source.digits for source in sources)]
    return Number(exact, min(filter(None, limits), default=None))


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def _decimal(value: Fraction) -> Decimal:
    return Decimal(value.numerator) / value.denominator


def _exact(function: Callable[..., Any]) -> Operation:
    return lambda *given: number(function(*(n.trusted() for n in given)), *given)


def _in_decimals(function: Callable[..., Decimal]) -> Operation:
    def apply(*given: Number) -> Number:
        with decimal.localcontext(CONTEXT) as context:
            result = function(*(_decimal(n.value) for n in given))
        if not result.is_finite():
            raise ValueError("the result is infinite")
        rounded = context.flags[decimal.Inexact]
        return number(result, *given, digits=_SHOWN_DIGITS if rounded else None)

    return apply


def _in_floats(function: Callable[..., float]) -> Operation:
    return lambda *given: number(function(*(n.value for n in given)), *given, digits=_FLOAT_DIGITS)


def negate(a: Number) -> Number:
    return Number(-a.value, a.digits)


def add(a: Number, b: Number) -> Number:
    total = number(a.value + b.value, a, b)
    noise = sum(abs(n.value) / 10 ** _SOUND_DIGITS[n.digits] for n in (a, b) if n.digits)
    return total if abs(total.value) > noise else Number(Fraction(0), total.digits)


def subtract(a: Number, b: Number) -> Number:
    return add(a, negate(b))


def multiply(a: Number, b: Number) -> Number:
    return number(a.value * b.value, a, b)


def divide(a: Number, b: Number) -> Number:
    return number(a.value / b.value, a, b)


def floor_divide(a: Number, b: Number) -> Number:
    if a.digits or b.digits:
        return FUNCTIONS["floor"](divide(a, b))
    return number(a.value // b.value)


def remainder(a: Number, b: Number) -> Number:
    if a.digits or b.digits:
        return subtract(a, multiply(b, floor_divide(a, b)))
    return number(a.value % b.value)


def power(base: Number, exponent: Number) -> Number:
    # Sized before it is worked out. A rounded power overflows at once where it is too large.
    times = exponent.value
    if times.denominator != 1 or (_bits(base.value) - 1) * abs(times) > _MAX_BITS:
        return _in_decimals(pow)(base, exponent)
    if _bits(base.value) <= 1 and times:  # 0, 1 or -1: only sign and parity matter
        times = (2 + times % 2) * (1 if times > 0 else -1)
    return number(base.value ** int(times), base, exponent)


def _whole(value: Fraction, limit: float = math.inf) -> int:
    if value.denominator != 1:
        raise ValueError("a whole number is needed")
    if abs(value) > limit:
        raise OverflowError
    return int(value)


def _round(value: Fraction, places: Fraction = Fraction()) -> Fraction:
    scale = Fraction(10) ** _whole(places, MAX_DIGITS)
    size = math.floor(abs(value) * scale + Fraction(1, 2)) / scale
    return -size if value < 0 else size


def _comb(n: Fraction, k: Fraction) -> int:
    if _whole(k) > _whole(n) >= 0:
        return 0
    return math.comb(_whole(n, 10**9), _whole(min(k, n - k), MAX_DIGITS))


def _log(value: Decimal, base: Decimal | None = None) -> Decimal:
    if base is None:
        return value.ln()
    if base <= 0:
        raise ValueError("the base must be above zero")
    return value.ln() / base.ln()


def _sin(angle: Fraction) -> float:
    """Reduced as a fraction, since a float holds neither pi nor a large angle exactly."""
    if abs(angle) > MAX_ANGLE:
        raise ValueError("the angle is too large")
    half_turns = round(angle / _PI)
    sine = math.sin(angle - half_turns * _PI)
    return -sine if half_turns % 2 else sine


def _cos(angle: Fraction) -> float:
    return _sin(angle + _PI / 2)


FUNCTIONS: dict[str, Operation] = {
    "abs": lambda x: Number(abs(x.value), x.digits),
    "round": _exact(_round),
    "floor": _exact(math.floor),
    "ceil": _exact(math.ceil),
    "min": _exact(lambda *values: min(values)),
    "max": _exact(lambda *values: max(values)),
    "gcd": _exact(lambda *values: math.gcd(*map(_whole, values))),
    "factorial": _exact(lambda n: math.factorial(_whole(n, MAX_DIGITS))),
    "comb": _exact(_comb),
    "sqrt": _in_decimals(lambda x: x.sqrt()),
    "exp": _in_decimals(lambda x: x.exp()),
    "ln": _in_decimals(lambda x: x.ln()),
    "log": _in_decimals(_log),
    "log10": _in_decimals(lambda x: x.log10()),
    "log2": _in_decimals(lambda x: _log(x, Decimal(2))),
    "sin": _in_floats(_sin),
    "cos": _in_floats(_cos),
    "tan": _in_floats(lambda angle: _sin(angle) / _cos(angle)),
    "asin": _in_floats(math.asin),
    "acos": _in_floats(math.acos),
    "atan": _in_floats(math.atan),
    "radians": lambda x: number(x.value * _PI / 180, x, digits=_SHOWN_DIGITS),
    "degrees": lambda x: number(x.value * 180 / _PI, x, digits=_SHOWN_DIGITS),
}
