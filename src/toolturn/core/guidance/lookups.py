"""Reading from words alone which tool a prompt wants, and where a result leads.

A small model can make the next call of a chain, but cannot tell whether one is needed: it answers
early, with what it has or with an invention. A lookup too many costs only time.
"""

import re
from collections.abc import Container, Iterable, Mapping, Sequence

from toolturn._util.patterns import lazy_pattern
from toolturn.core.guidance.guesses import is_id
from toolturn.core.messages import Declaration, ToolCall, ToolResult

Round = list[tuple[ToolCall, ToolResult]]

_STEM_LETTERS = 4  # so that "manages" meets "manager"
_MAX_RESULT_CHARS = 20_000
_MAX_TOOLS = 30  # each is compared with each
_WORD = lazy_pattern(r"[A-Za-z][a-z]{2,}|[A-Z]{3,}")
_LITERAL = lazy_pattern(  # A-7, a@b.c or 7105, with the word before it
    r"(?:\b([A-Za-z]+) #?)?\b(\w+(?:[-_.@]\w+)+|\w*\d\w\w+)", re.ASCII
)
_NUMBER = lazy_pattern(r"(?<![\w-])\d+\b", re.ASCII)
_KEY = lazy_pattern(r'"(\w+)": ?')
_READS = lazy_pattern(
    r"(?:get|find|fetch|look|lookup|list|search|show|read|describe|retrieve|query|count|return|say"
    r"|calculate|compute|locate|identify|determine|inspect|display|summari[sz]e|track)s?\b"
    r"|gives (?!an?\b)"
    r"|(?:check|give|tell|report|provide|load)s? (?:the|if|how|wh\w+|an? [\w ]+'s)\b"
    r"|(?:the|an?|current|details|whether)\b|\w+ (?:info|details)$",
    re.I,
)
_NAMES_FACTS = lazy_pattern(  # "Address of a branch", and not "Close the account of a member"
    r"\w+\b(?! (?:an?|the|all|any|this|one|its|their|out|up|off)\b)(?:(?! to )[^.])*?"
    r"(?: (?:of|for) (?:an?|the|one|this)\b| by \w+: \w+,)"
)
_COMMANDS = """apply approve archive assign block book buy change charge clear close confirm deploy
disable edit enable issue lock make move notify place post publish reject renew reserve reset
restart revoke run save schedule sell ship submit transfer upgrade upload withdraw write"""
_COMMAND_WORDS = frozenset(_COMMANDS.split())
_ACTS = lazy_pattern(
    r"^return|(?:^|\b(?:and|or|then) )"
    r"(?:refund|request|cancel|create|delete|update|send|mark|set|add|remove|pay)s?\b",
    re.I,
)
_FILLER = """about and any are been but can check could did does find for from get give given had
has have her him his how its just know list look many may much need not now our out please return
right she should show such tell than that the their them there they this want was were what when
where which who whoever whose will with would you your"""
_FILLER_WORDS = frozenset(_FILLER.split())
_LABELS = "code identifier info key name num number ref reference slug details"


def stems(text: str) -> set[str]:
    """The start of each English word that says something, in prose or in an identifier."""
    words = {word.lower() for word in _WORD.findall(text)} - _FILLER_WORDS
    return {word.removesuffix("s")[:_STEM_LETTERS] for word in words}


def vocabulary(tools: Iterable[Declaration]) -> set[str]:
    """The stems of the tools' names, descriptions and parameters' names."""
    return stems(" ".join(f"{t.name} {t.description} {' '.join(_parameters(t))}" for t in tools))


def is_lookup(tool: Declaration) -> bool:
    """Whether its name or its description says that it only reads."""
    reads = _READS.match(_spaced(tool.name)) or _READS.match(tool.description)
    return bool(reads or _only_names_facts(tool)) and not is_action(tool)


def _only_names_facts(tool: Declaration) -> bool:
    """Whether its description has no verb. A verb is often the first word of its name too."""
    name = _spaced(tool.name).lower().split()
    first = tool.description.lower().partition(" ")[0].removesuffix("s")
    has_a_verb = name[:1] == [first] or not _COMMAND_WORDS.isdisjoint([first, *name])
    is_an_action = _ACTS.match(first)
    return bool(_NAMES_FACTS.match(tool.description)) and not (has_a_verb or is_an_action)


def is_action(tool: Declaration) -> bool:
    """Whether its name or its description says that it changes something."""
    # From its second letter, since a description that starts with "Return" tells of a result.
    return bool(_ACTS.search(_spaced(tool.name)) or _ACTS.search(tool.description, 1))


def literals(prompt: str) -> list[str]:
    """The codes and addresses in a prompt."""
    return [value for _, value in _LITERAL.findall(prompt)]


def names_kind(prompt: str, value: str, tool: Declaration) -> bool:
    """Whether the prompt calls a value what the tool takes, as in "order A-7"."""
    before, found, _ = prompt.casefold().partition(value.casefold())
    words = [word for word in before.split() if word not in ("is", *_LABELS.split())]
    return bool(found and stems("".join(words[-1:])) & _kinds_taken(tool))


def first_tools(
    prompt: str, tools: Mapping[str, Declaration], without: Container[str] = ()
) -> list[str]:
    """The lookups that are likeliest to take what the prompt gives."""
    lookups = [tool for tool in tools.values() if is_lookup(tool) and _inputs(tool)][:_MAX_TOOLS]
    described = " ".join(tool.description for tool in lookups).casefold()  # "Wi-Fi" is no code
    given = [found for found in _LITERAL.findall(prompt) if found[1].casefold() not in described]
    kinds = stems(" ".join("email" if "@" in value else f"{word} {value}" for word, value in given))

    def fit(tool: Declaration) -> tuple[bool, ...]:
        takes_a_name = "name" in _spaced(" ".join(_inputs(tool))).lower().split()
        starts_a_chain = not any(_feeds(other, tool) for other in lookups)
        others = _subjects(other for other in lookups if other is not tool)
        may_matter = bool(vocabulary([tool]) & (stems(prompt) | others))
        if given:
            return bool(kinds & _kinds_taken(tool)), may_matter, not takes_a_name, starts_a_chain
        return may_matter, not any(map(is_id, _inputs(tool))), takes_a_name, starts_a_chain

    fits = {t.name: fit(t) for t in lookups if t.name not in without and _can_take(t, prompt)}
    best = max(fits.values(), default=None)
    return [name for name, found in fits.items() if found == best]


def _can_take(tool: Declaration, prompt: str) -> bool:
    """A tool that needs an address or a number cannot start from a prompt that has none."""
    schemas = [_parameters(tool)[name] for name in _inputs(tool)]
    needs_a_number = all(isinstance(s, dict) and s.get("type") == "integer" for s in schemas)
    needs_an_address = any("email" in name.lower() for name in _inputs(tool))
    if needs_a_number:
        return bool(_NUMBER.search(prompt))
    return "@" in prompt or not needs_an_address


def next_tool(
    prompt: str, rounds: Sequence[Round], tools: Mapping[str, Declaration]
) -> Declaration | None:
    """The unused tool that the latest results lead to, unless they seem to answer the prompt."""
    done = [pair for one_round in rounds for pair in one_round if not pair[1].error]
    called = {result.name for _, result in done}
    unused = [tool for name, tool in tools.items() if name not in called and _inputs(tool)]
    latest = " ".join(found.text[:_MAX_RESULT_CHARS] for _, found in rounds[-1] if not found.error)
    keys = set(_KEY.findall(latest))

    asked = stems(prompt) - stems(" ".join(call.arguments for call, _ in done))
    unmet = asked - vocabulary(tools[name] for name in called & tools.keys()) - stems(latest)
    too_early = {call.name for call, _ in rounds[0]}  # the model's first choice has the answer
    wanted = [tool for tool in unused if tool.name in too_early or unmet & vocabulary([tool])]
    references = {key for key in keys if is_id(key) and "email" not in key}
    facts = stems(" ".join(keys - references))
    answers = facts.difference(_subjects(tools.values()), *map(_kinds_taken, unused))
    referred = stems(" ".join(references))  # "owner", for `owner_id`
    asks_behind_an_id = asked & referred - _subjects(tools.values())
    if asked and not (wanted or asks_behind_an_id) and (not unmet or asked & answers):
        return None
    take_ids = [tool for tool in unused if any(map(is_id, _inputs(tool)))]
    by_id = [tool for tool in take_ids if referred & vocabulary([tool])]
    by_key = [tool for tool in unused if (keys - {"name"}).intersection(_inputs(tool))]
    mentioned = stems(latest)
    by_mention = [tool for tool in unused if mentioned & _subjects([tool])]
    by_kind = [tool for tool in unused if facts & _kinds_taken(tool)]
    last = [tools[result.name] for _, result in rounds[-1] if result.name in tools]
    by_description = [tool for tool in unused if any(_feeds(one, tool) for one in last)]
    is_first_find = all(step in rounds[-1] for step in done)
    may_supply = keys or is_first_find  # a field, or the prompt itself
    by_name = [tool for tool in wanted if mentioned & stems(tool.name)]
    leads = [*by_key, *by_mention, *by_id] or by_description or by_name or by_kind
    leads = leads or (take_ids if asks_behind_an_id else wanted if may_supply else [])

    def rank(tool: Declaration) -> tuple[bool, ...]:
        return tool not in wanted, not is_lookup(tool), not stems(prompt) & vocabulary([tool])

    return min(leads, key=rank, default=None)


def _feeds(source: Declaration, tool: Declaration) -> bool:
    """Whether one tool's description speaks of what the other takes, and it does not itself."""
    takes = _subjects([tool]) | (stems(" ".join(_inputs(tool))) & {"slug"})
    own = _subjects([source]) | stems(" ".join(_inputs(source)))
    return source is not tool and bool(takes & stems(source.description) - own)


def _spaced(name: str) -> str:
    return re.sub(r"[_.-]|(?<=[a-z])(?=[A-Z])", " ", name)


def _subjects(tools: Iterable[Declaration]) -> set[str]:
    """What their inputs name: "order" for `order_id`, or for `order_info(slug)`."""
    labels, found = stems(_LABELS), set()
    for tool in filter(_inputs, tools):
        found |= (stems(" ".join(_inputs(tool))) - labels) or (stems(tool.name) - labels)
    return found


def _kinds_taken(tool: Declaration) -> set[str]:
    """A name's first word counts too, as in `player_profile(username)`."""
    return _subjects([tool]) | stems(_spaced(tool.name).partition(" ")[0])


def _parameters(tool: Declaration) -> Mapping[str, object]:
    parameters: Mapping[str, object] = tool.schema.get("properties", {})
    return parameters


def _inputs(tool: Declaration) -> list[str]:
    """The required parameters whose values have to come from somewhere: no enum offers them."""
    required = tool.schema.get("required", ())
    return [
        name
        for name, schema in _parameters(tool).items()
        if name in required and not (isinstance(schema, dict) and "enum" in schema)
    ]
