"""`calculate`: arithmetic on exact fractions, with every number and so every step bounded."""

import ast
import decimal
import math
import operator
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

from toolturn.core.errors import ToolError
from toolturn.core.jsontext import clip
from toolturn.tools.tool import tool

MAX_LENGTH = 2000
MAX_DIGITS = 4000
_MAX_BITS = int(MAX_DIGITS * math.log2(10))
_SHOWN_DIGITS, _FLOAT_DIGITS = 30, 15
_SPELLINGS = str.maketrans({"^": "**", "×": "*", "÷": "/", "−": "-", "π": "pi"})
_CONSTANTS = {
    "pi": Fraction("3.14159265358979323846264338327950288419716939937510582097494"),
    "e": Fraction("2.71828182845904523536028747135266249775724709369995957496697"),
}
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


def _whole(number: Fraction, most: float = math.inf) -> int:
    if number.denominator != 1:
        raise ValueError("a whole number is needed")
    if abs(number) > most:
        raise OverflowError
    return int(number)


def _round(number: Fraction, places: Fraction = Fraction()) -> Fraction:
    scale = Fraction(10) ** _whole(places, MAX_DIGITS)
    return math.floor(abs(number) * scale + Fraction(1, 2)) / scale * (-1 if number < 0 else 1)


_EXACT: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "round": _round,
    "floor": math.floor,
    "ceil": math.ceil,
    "min": lambda *numbers: min(numbers),
    "max": lambda *numbers: max(numbers),
    "gcd": lambda *numbers: math.gcd(*map(_whole, numbers)),
    "factorial": lambda n: math.factorial(_whole(n, MAX_DIGITS)),
    "comb": lambda n, k: (
        math.comb(_whole(n, 10**9), _whole(min(k, abs(n - k)), MAX_DIGITS)) * (k <= n)
    ),
}
_DECIMAL: dict[str, Callable[..., Decimal]] = {
    "sqrt": Decimal.sqrt,
    "exp": Decimal.exp,
    "ln": Decimal.ln,
    "log": lambda x, base=None: x.ln() if base is None else x.ln() / base.ln(),
    "log10": Decimal.log10,
    "log2": lambda x: x.ln() / Decimal(2).ln(),
}
_FLOAT = ("sin", "cos", "tan", "asin", "acos", "atan", "radians", "degrees")
_HINT = (
    "Use numbers with no separators or units, + - * / // % **, parentheses, pi, e and: "
    f"{', '.join([*_EXACT, *_DECIMAL, *_FLOAT])}."
)


@tool(effect="read", retries=0)
def calculate(expression: str) -> str:
    """Work out one arithmetic expression. Use it for any sum whose answer must be right.

    Not for equations, units or dates. Decimals are exact; a result that never ends is rounded.
    Has + - * / // % **, pi, e, abs, round (halves away from zero), floor, ceil, min, max, gcd,
    factorial, comb, sqrt, exp, ln, log(x, base), log10, log2, and sin, cos, tan, asin, acos and
    atan in radians. Returns the number.

    Args:
        expression: Such as "round(1250 * 1.045 ** 3, 2)". Write 15% as 0.15.
    """
    if len(expression) > MAX_LENGTH:
        raise _refusal(f"The expression is over {MAX_LENGTH} characters.", "Split it up.")
    source = " ".join(expression.translate(_SPELLINGS).split())
    traps = [decimal.InvalidOperation, decimal.DivisionByZero, decimal.Overflow, decimal.Underflow]
    try:
        with decimal.localcontext(decimal.Context(60, None, -MAX_DIGITS, MAX_DIGITS, traps=traps)):
            working = _Working(source)
            return working.shown(working.value(ast.parse(source, mode="eval").body))
    except SyntaxError as error:
        raise _refusal(f"That is not an arithmetic expression: {error.msg}.") from None
    except (RecursionError, MemoryError):  # the parser raises the second
        raise _refusal("The expression is nested too deeply.", "Split it up.") from None
    except ZeroDivisionError:
        raise _refusal("It divides by zero.", "Check the numbers.") from None
    except (OverflowError, decimal.Overflow, decimal.Underflow):
        details = f"A number in it is too large or too small: the limit is {MAX_DIGITS} digits."
        raise _refusal(details, "Work with logarithms.") from None
    except (ValueError, decimal.InvalidOperation) as error:
        why = error if isinstance(error, ValueError) else "the result is not a real number"
        raise _refusal(f"It has no value: {why}.", "Check the numbers.") from None


def _refusal(details: str, hint: str = _HINT) -> ToolError:
    return ToolError(details, kind="validation", hint=hint)


def _bits(number: Fraction) -> int:
    return max(number.numerator.bit_length(), number.denominator.bit_length())


def _decimal(number: Fraction) -> Decimal:
    return Decimal(number.numerator) / number.denominator


class _Working:
    def __init__(self, source: str) -> None:
        self._source = source.encode(errors="replace")
        self._digits: int | None = None
        """How many digits can be trusted, once anything has been rounded."""

    def value(self, node: ast.expr) -> Fraction:
        steps = []
        while isinstance(node, ast.BinOp):  # a long sum nests to the left, so this is a loop
            steps.append(node)
            node = node.left
        result = self._operand(node)
        for step in reversed(steps):
            if isinstance(step.op, ast.Pow):
                result = self._power(result, self.value(step.right))
            elif apply := _OPERATORS.get(type(step.op)):
                result = self._bounded(apply(result, self.value(step.right)))
            else:
                raise self._unknown(step)
        return result

    def _operand(self, node: ast.expr) -> Fraction:
        match node:
            case ast.Constant(value=number) if type(number) is int:
                return self._bounded(number)
            case ast.Constant(value=float()):  # from its text, since the float has lost digits
                written = Decimal(self._text(node))
                if abs(written.adjusted()) > MAX_DIGITS:
                    raise OverflowError
                return self._bounded(written)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                return self.value(operand) * (-1 if isinstance(sign, ast.USub) else 1)
            case ast.Name(id=name) if name in _CONSTANTS:
                return self._rounded(_CONSTANTS[name])
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                if name in _EXACT or name in _DECIMAL or name in _FLOAT:
                    return self._call(name, [self.value(argument) for argument in arguments])
        raise self._unknown(node)

    def _call(self, name: str, numbers: list[Fraction]) -> Fraction:
        try:
            if name in _EXACT:
                if self._digits:  # or floor(sqrt(2) ** 2) would turn on the last, wrong, digit
                    trusted = decimal.Context(self._digits)
                    numbers = [Fraction(trusted.plus(_decimal(number))) for number in numbers]
                return self._bounded(_EXACT[name](*numbers))
            if name in _DECIMAL:
                return self._rounded(_DECIMAL[name](*map(_decimal, numbers)))
            return self._rounded(getattr(math, name)(*numbers), _FLOAT_DIGITS)
        except TypeError:
            raise _refusal(f"{name} does not take {len(numbers)} arguments.") from None

    def _power(self, base: Fraction, exponent: Fraction) -> Fraction:
        # Sized before it is worked out. A rounded power overflows at once where it is too large.
        if exponent.denominator == 1 and (_bits(base) - 1) * abs(exponent) <= _MAX_BITS:
            if _bits(base) <= 1 and exponent:  # 0, 1 or -1: only sign and parity matter
                exponent = Fraction((2 + int(exponent) % 2) * (1 if exponent > 0 else -1))
            return self._bounded(base ** int(exponent))
        return self._rounded(_decimal(base) ** _decimal(exponent))

    def _bounded(self, number: Any) -> Fraction:
        exact = Fraction(number)
        return exact if _bits(exact) <= _MAX_BITS else self._rounded(_decimal(exact))

    def _rounded(self, number: Any, digits: int = _SHOWN_DIGITS) -> Fraction:
        if isinstance(number, Decimal) and not number.is_finite():
            raise ValueError("the result is infinite")
        self._digits = min(self._digits or digits, digits)
        return Fraction(number)

    def shown(self, number: Fraction) -> str:
        ends = pow(10, _MAX_BITS, number.denominator) == 0
        with decimal.localcontext() as context:
            context.prec = self._digits or (2 * _MAX_BITS if ends else _SHOWN_DIGITS)
            result = _decimal(number).normalize()
        in_full = (ends and not self._digits) or abs(result.adjusted()) < context.prec
        return format(result, "f" if in_full else "e")

    def _text(self, node: ast.expr) -> str:
        return self._source[node.col_offset : node.end_col_offset].decode(errors="replace")

    def _unknown(self, node: ast.expr) -> ToolError:
        return _refusal(f"{clip(self._text(node), 80)!r} is not arithmetic that is known here.")
