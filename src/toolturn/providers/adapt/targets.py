"""What each target accepts in a schema."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SHAPE = _words("type enum properties required additionalProperties items anyOf $ref $defs")
_BASIC = _SHAPE | _words("title description")
_BOUNDS = _words("minimum maximum exclusiveMinimum exclusiveMaximum")
_SIZES = _words("minLength maxLength minItems maxItems")
_FORMATS = _words("date-time time date duration email hostname ipv4 ipv6 uuid")

STRUCTURAL = _words(
    "oneOf allOf not if then else prefixItems patternProperties dependentSchemas "
    "unevaluatedProperties unevaluatedItems $dynamicRef $recursiveRef"
)
"""Too involved to put in words: a tool gives up strict mode sooner than lose one of these."""
DESCRIBABLE = (_BOUNDS | _SIZES | STRUCTURAL) | _words(
    "default examples format pattern multipleOf uniqueItems contains minContains maxContains "
    "minProperties maxProperties propertyNames dependentRequired dependencies additionalItems "
    "contentEncoding contentMediaType deprecated"
)
"""These move into the description where a target refuses them. Other keywords just go."""

_REGEX_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]\\])*+\]|\(\?.", re.DOTALL)
_BEYOND_REGULAR = r"\(\?[^:]|\\[1-9k]"  # lookaround, flags, named groups and backreferences
_SIMPLE_PATTERN = re.compile(r"\^((\[[\w -]+\]|[\w -])([*+?]|\{\d\d?(,\d?\d?)?\})?)+\$", re.ASCII)


class Rules(NamedTuple):
    """A subset of JSON Schema."""

    keywords: frozenset[str]
    formats: frozenset[str]
    strict: bool = False
    """Every node needs a type, and every object must be closed."""
    refused_in_patterns: str = ""
    """A regex for the escapes and group openers that `pattern` may not use."""
    simple_patterns: bool = False
    """A pattern must be anchored, and made of plain characters and classes of them."""
    max_values: Mapping[str, int] = {}
    """The largest value that a keyword may have."""
    beside_ref: frozenset[str] = frozenset()
    type_beside_mixed_enum: bool = True
    """`type` can stay beside an enum whose values are not all of that one type."""
    spells_out_any: bool = False
    """Left unsaid, a type is not taken to be any, nor an object to be open."""
    all_required: bool = False
    recursion: bool = True
    required_recursion: bool = True
    max_depth: int | None = None
    max_properties: int | None = None
    max_enum_values: int | None = None

    def accepts(self, keyword: str, value: Any) -> bool:
        if keyword not in self.keywords:
            return False
        if keyword == "format":
            return isinstance(value, str) and value in self.formats
        if keyword == "pattern":
            if self.simple_patterns:
                return bool(_SIMPLE_PATTERN.fullmatch(value))
            refused = self.refused_in_patterns
            return not any(re.fullmatch(refused, token) for token in _REGEX_TOKEN.findall(value))
        return keyword not in self.max_values or bool(value <= self.max_values[keyword])


class Target(NamedTuple):
    strict: Rules | None = None
    """The rules of its strict mode, if a tool can ask for one."""
    always: Rules | None = None
    """The rules outside strict mode. None takes any keyword."""
    inlines: bool = False


_OPENAI = Rules(
    _BASIC | _BOUNDS | _SIZES | _words("const format pattern multipleOf"),
    _FORMATS,
    strict=True,
    refused_in_patterns=_BEYOND_REGULAR,
    all_required=True,
    max_depth=10,
    max_properties=5000,
    max_enum_values=1000,
)
_ANTHROPIC = Rules(
    _BASIC | _words("const format pattern default minItems allOf"),
    _FORMATS | {"uri"},
    strict=True,
    refused_in_patterns=rf"{_BEYOND_REGULAR}|\\[bB]",
    max_values={"minItems": 1},
    beside_ref=_words("description"),
    type_beside_mixed_enum=False,
    recursion=False,
)
_GEMINI = Rules(
    _BASIC | _words("default format pattern minimum maximum minItems maxItems prefixItems"),
    _words("date-time date time"),
    refused_in_patterns=_BEYOND_REGULAR,
    # Sizes are enforced, and large ones on nested arrays are refused as too complex.
    max_values={"minItems": 20, "maxItems": 20},
    required_recursion=False,
)
_LLAMA_CPP = Rules(
    _BASIC | _BOUNDS | _SIZES | _words("const default format pattern"),
    _words("date-time date time uuid"),
    simple_patterns=True,
    max_values=dict.fromkeys(_SIZES, 256),  # "number of repetitions exceeds sane defaults"
    beside_ref=_words("description default"),
    spells_out_any=True,
)

# A Chat server that is said to have a strict mode is taken to have OpenAI's.
TARGETS = {
    "openai": Target(_OPENAI),
    "anthropic": Target(_ANTHROPIC),
    "anthropic-inlined": Target(_ANTHROPIC, inlines=True),
    "gemini": Target(always=_GEMINI),
    "plain": Target(_OPENAI),
    "inlined": Target(_OPENAI, inlines=True),
    "llama-cpp": Target(always=_LLAMA_CPP, inlines=True),
}
