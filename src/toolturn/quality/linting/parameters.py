"""Rules about each parameter of a valid schema."""

import re
from collections.abc import Iterator
from typing import Any

from toolturn._util.schemas import Schema, types_of
from toolturn.quality.linting.findings import Finding, Subject
from toolturn.quality.linting.language import EXAMPLE, name_words, pattern, plain_spaces, words_of
from toolturn.quality.schemas import COMBINERS, parts_of

_SHOWS_FORM = {"format", "pattern", "examples", "example", "enum", "const"}
_SELF_EXPLAINING = {"description", "enum", "properties"}
_DATE_WORDS = words_of("date datetime timestamp deadline birthday birthdate dob 日期 时间 時間")
_MOMENTS = words_of("start end date departure arrival due")
_DATE_ENDINGS = words_of("time at since until")
_DATE_FORM = pattern(
    r"yyyy|hh:mm|mm/dd",
    r"\biso|\brfc|\bunix\b|epoch|name of|month.day|\d{4}|\d:\d\d|format|格式|年.?月",
)
_ID_FORM = pattern(
    r"\d|uuid|guid|format|\b(from|returned|given|obtained|listed|shown|found|use|see|via|prefix|"
    r"starts? with|digits?|numeric|letters|sha|slug|cve)\b|`|\w_\w",
    r"格式|[来來]自|返回|回[传傳]|取得|[获獲][取得]|[开開][头頭]|[数數]字",
)

_VALUE = r"""(?:['"`「“][^'"`」”\n]{1,30}['"`」”]|[\w+-]{1,30}+)(?: ?[(（][^()（）]{1,60}[)）])?"""
_OR = r"(?:,? or |\s?或者?是?\s?)"
_LIST = rf"(?P<list>{_VALUE}(?:(?:{_OR}|,? and |\s?[,，、|/]\s?){_VALUE})++)"
_END = r"(?=\s*(?:$|[.;。；)）(（\n]|之一|其中))"
_DECLARED_SET = re.compile(
    r"(?:one of(?: the following)?|either|must be|can be|(?:values|options|choices)(?: are)?|"
    r"可[选選][值项項]?|取值|只能|必[须須]|[选選][项項])[是为為有]?\s?[:：]?\s*[\[(]?"
    rf"{_LIST}\]?{_END}",
    re.IGNORECASE,
)
_BARE_SET = re.compile(rf"(?:^|[:：(（，]\s?|, (?=['\"`])|, (?=\w+ or \w+\W*$)){_LIST}{_END}")
_KINDS_OF_VALUE = words_of(
    "name id url path email username number sha tag branch slug title text file directory address "
    "uuid owner organization user string code keyword keywords phrase city"
)
_CHINESE_KINDS = re.compile("名[称稱字]|[编編][号號]|地址|路[径徑]|[关關][键鍵]|代[码碼]")
_OPEN_SET = pattern(r"comma|separated|\blist of\b|\bor (an?|any|the)\b|yyyy|_id\b|逗[号號]")
_SAYS_OPTIONAL = pattern(
    r"^\W*optional\b(?! (if|when|for|unless))|\(optional\)|^\W*([选選]填|可[选選][，。,）)])"
)
_SAYS_REQUIRED = pattern(r"(^|\. )required(\.|$)|\(required\)|(^|[，。（(])必填([，。）)]|$)")


def check(tool: Subject) -> Iterator[Finding]:
    seen: set[int] = set()
    stack: list[tuple[str, Any]] = [("", tool.schema)]
    while stack:
        path, node = stack.pop()
        for part in parts_of(node, tool.schema):
            if id(part) in seen:
                continue
            seen.add(id(part))
            yield from _required(tool, path, part, whole=part is node or "$ref" in node)
            for name, child in part.get("properties", {}).items():
                inner = f"{path}.{name}" if path else name
                if isinstance(child, dict):
                    yield from _parameter(tool, inner, name, child, top=not path)
                    stack.append((inner, child))
            if isinstance(items := part.get("items"), dict):
                stack.append((f"{path}[]", items))


def _required(tool: Subject, path: str, node: Schema, whole: bool) -> Iterator[Finding]:
    properties, required = node.get("properties", {}), node.get("required", [])
    # A branch of a union may require what its parent or a sibling declares.
    if whole and not node.keys() & {*COMBINERS, "$ref", "patternProperties"}:
        for name in required:
            if name not in properties and not node.get("additionalProperties"):
                message = f"{name!r} is required, and is not one of the properties."
                place = f"parameters.{path}".rstrip(".") + ".required"
                yield tool.found("required-unknown", place, message, "Correct or remove the name.")
    for name, child in properties.items():
        if not isinstance(child, dict):
            continue
        text = child.get("description", "")
        problem = None
        nullable = "null" in types_of(*parts_of(child, tool.schema))
        if name not in required:
            if whole and "default" not in child and _SAYS_REQUIRED.search(text):
                problem = "Its description says that it is required, and the schema does not."
        elif "default" in child and "const" not in child:
            problem = "It is required, so its default is never used."
        elif _SAYS_OPTIONAL.search(text) and not nullable:
            problem = "It is required, and its description says that it is optional."
        if problem:
            place = f"parameters.{path}.{name}" if path else f"parameters.{name}"
            yield tool.found("required-mismatch", place, problem, "Make the two agree.")


def _parameter(tool: Subject, path: str, name: str, node: Schema, top: bool) -> Iterator[Finding]:
    place = f"parameters.{path}"
    parts = parts_of(node, tool.schema)
    text = plain_spaces(" ".join(part.get("description", "") for part in parts)).strip()
    keywords = {keyword for part in parts for keyword in part}
    kinds = set(types_of(*parts)) - {"null"}
    explained = re.search(rf"`{re.escape(name)}`|\b{re.escape(name)}\b ?[:：(]", tool.description)
    if not (text or explained or "const" in keywords or tool.native):
        explains_itself = (
            keywords & {"enum", "properties"} or _items(parts).keys() & _SELF_EXPLAINING
        )
        fix = "Say what it is, with its unit or an example."
        message = "The parameter has no description."
        yield tool.found(
            "undescribed-parameter", place, message, fix, certain=top and not explains_itself
        )
    if kinds != {"string"} or keywords & _SHOWS_FORM:
        return
    if values := _closed_set(text):
        message = f"It is a free string, and its description lists its values: {values}."
        yield tool.found("missing-enum", place, message, "Use an enum, or Literal[...] in Python.")
    words = name_words(name) or [""]
    shows_form = node.get("default") or EXAMPLE.search(text) or explained
    is_undescribed_field = not (top or text)
    if shows_form or is_undescribed_field:
        return
    if words[-1] in _DATE_WORDS or words[0] == "date" or _is_moment(words, text):
        if not (_DATE_FORM.search(text) or _DATE_FORM.search(tool.description)):
            vague = words[-1] == "time" and words[0] not in _MOMENTS  # it may be "morning"
            message = "A date or time with no stated format."
            fix = 'Give a format or an example, such as "YYYY-MM-DD". In Python, use datetime.date.'
            yield tool.found("date-format", place, message, fix, certain=not vague)
    elif words[-1] == "id" and not _ID_FORM.search(text) and not _shows_an_id(tool, name):
        fix = "Give an example, or name the tool that it comes from."
        message = "An id with no format, example or source."
        yield tool.found("id-format", place, message, fix, certain=top)


def _shows_an_id(tool: Subject, name: str) -> bool:
    """Whether the tool's own description says what the id looks like or where it comes from."""
    sentences = re.split(r"\.\s|[。\n]", tool.description)
    about_it = (s for s in sentences if name in s or re.search(r"\bids?\b|[编編][号號]", s, re.I))
    return any(EXAMPLE.search(sentence) or _ID_FORM.search(sentence) for sentence in about_it)


def _items(parts: list[Schema]) -> Schema:
    return next((part["items"] for part in parts if isinstance(part.get("items"), dict)), {})


def _is_moment(words: list[str], text: str) -> bool:
    if words[-1] in _DATE_ENDINGS:
        return True
    opening = re.match(r"(the )?(\w+ )?date\b(?! (format|column|field))|.{0,6}日期", text, re.I)
    return opening is not None and words[-1] not in ("format", "field", "column")


def _closed_set(text: str) -> str | None:
    text = text[:1000]
    if EXAMPLE.search(text) or _OPEN_SET.search(text):
        return None
    if declared := _DECLARED_SET.search(text):
        return declared["list"]
    for match in _BARE_SET.finditer(text):
        listed = match["list"]
        quoted = len(re.findall("['\"`「」“”]", listed)) >= 4
        kinds = _KINDS_OF_VALUE.intersection(name_words(listed)) or _CHINESE_KINDS.search(listed)
        if quoted or (not kinds and re.search(rf"{_OR}|[|、]|,.+,", listed)):
            return listed
    return None
