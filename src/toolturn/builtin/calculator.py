"""`calculate`: reading an expression, and saying why one is refused."""

import ast
import decimal
import re

from toolturn import tool
from toolturn._util.text import truncate
from toolturn.builtin import arithmetic
from toolturn.builtin.arithmetic import CONSTANTS, FUNCTIONS, MAX_DIGITS, Number
from toolturn.errors import ToolError

MAX_LENGTH = 2000
_SPELLINGS = str.maketrans({"^": "**", "×": "*", "÷": "/", "−": "-", "π": "pi"})
# Python would read `15% - 3` as a remainder, and drop whatever follows `#`.
_MISREAD = re.compile(r"\S% ?[-+]|% ?[-+] |#")
# In `min(1,500, 2)` it would read two numbers where one may be meant.
_GROUPED = re.compile(r"(?<![\w.])[1-9]\d{0,2}(,\d\d)*,\d{3}(?!\d)")
_OPERATORS: dict[type, arithmetic.Operation] = {
    ast.Add: arithmetic.add,
    ast.Sub: arithmetic.subtract,
    ast.Mult: arithmetic.multiply,
    ast.Div: arithmetic.divide,
    ast.FloorDiv: arithmetic.floor_divide,
    ast.Mod: arithmetic.remainder,
    ast.Pow: arithmetic.power,
}
_HINT = (
    "Use numbers with no separators or units, + - * / // % **, parentheses, pi, e and: "
    f"{', '.join(FUNCTIONS)}."
)


@tool(effect="read", retries=0, untrusted=None)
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
    if _MISREAD.search(source):
        raise _refusal("It has a percentage or a comment.", "Write 15% as 0.15, and add no words.")
    if grouped := _GROUPED.search(source):
        raise _refusal(
            f"The comma in {grouped[0]} may be a thousands separator.",
            "Write numbers with no separators, and put a space after a comma between arguments.",
        )
    try:
        with decimal.localcontext(arithmetic.CONTEXT):
            return str(_value(ast.parse(source, mode="eval").body, source.encode()))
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


def _value(node: ast.expr, source: bytes) -> Number:
    steps = []
    while isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        steps.append(node)  # a long sum nests to the left, so this is a loop
        node = node.left
    result = _operand(node, source)
    for step in reversed(steps):
        result = _OPERATORS[type(step.op)](result, _value(step.right, source))
    return result


def _operand(node: ast.expr, source: bytes) -> Number:
    text = source[node.col_offset : node.end_col_offset].decode()
    match node:
        case ast.Constant(value=whole) if type(whole) is int:
            return arithmetic.number(whole)
        case ast.Constant(value=float()):  # from its text, since the float has lost digits
            written = decimal.Decimal(text)
            if abs(written.adjusted()) > MAX_DIGITS:
                raise OverflowError
            return arithmetic.number(written)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return arithmetic.negate(_value(operand, source))
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return _value(operand, source)
        case ast.Name(id=name) if name in CONSTANTS:
            return CONSTANTS[name]
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in FUNCTIONS:
            numbers = [_value(argument, source) for argument in arguments]
            try:
                return FUNCTIONS[name](*numbers)
            except TypeError:
                raise _refusal(f"{name} does not take {len(numbers)} arguments.") from None
    raise _refusal(f"{truncate(text, 80)!r} is not arithmetic that is known here.")
