"""Splitting a docstring into a tool's description and its parameters'. No line is lost."""

import inspect
import re
from collections.abc import Collection, Iterator

_HEADING = (
    r"(?:Args|Arguments|Parameters|Params|Keyword[ ]Arg(?:ument)?s|参数|參數|引数)[:：][ ]*\n"
)
_SECTION = re.compile(
    rf"""(?mx)
      ^(?P<google_heading>{_HEADING}) (?P<google>(?:(?:[ ]|[-*•][ ]).*\n|\n)*)
    | ^(?P<numpy_heading>Parameters\n-{{3,}}\n) (?P<numpy>(?:(?!\w[\w ]*\n-{{3,}}\n).*\n)*)
    | ^(?P<sphinx>[:@](?:param|parameter|arg|argument|key|keyword|type)[ ].*\n (?:[ ]+.*\n)*)
    """
)
_NAMES = r"[`*]*(?P<names>\w+(?:, *\w+)*)[`*]*"
_TYPE = r"(?:[(（].*?[)）])"
_ENTRIES = {
    "google": re.compile(rf" *(?:[-*+•] *)?{_NAMES} *{_TYPE}? *(?:[:：]|[-–—]+ )(?P<text>.*)"),
    "numpy": re.compile(rf" *{_NAMES} *(?:[:：](?P<text>.*))?"),
    "sphinx": re.compile(r"[:@](?P<field>\w+) (?:[^:：]* )?(?P<names>\w+) *[:：](?P<text>.*)"),
}


def read_docstring(raw: str | None, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """The description, and each parameter's. A line about none of `names` stays in the first."""
    text = inspect.cleandoc(raw or "") + "\n"
    if heading := re.match(_HEADING, text):  # on the first line, it loses its indentation
        if not text[heading.end() :].startswith(" "):
            text = heading[0] + re.sub(r"(?m)^(?=.)", "    ", text[heading.end() :])
    described: dict[str, str] = {}

    def take_parameters(section: re.Match[str]) -> str:
        style = next(style for style in _ENTRIES if section[style] is not None)
        kept = []
        for first, *rest in _blocks(section[style]):
            entry = _ENTRIES[style].fullmatch(first.rstrip())
            about = re.split(", *", entry["names"]) if entry else []
            if not entry or not all(name in names for name in about):
                kept += [first, *rest]
                continue
            more = "".join(rest).split()
            is_type = entry["field"] == "type" if style == "sphinx" else style == "numpy" and more
            words = more if is_type else [*(entry["text"] or "").split(), *more]
            for name in about if words else ():
                described[name] = " ".join([*described.get(name, "").split(), *words])
        if not "".join(kept).strip():
            return ""
        return (section["google_heading"] or section["numpy_heading"] or "") + "".join(kept)

    rest = _SECTION.sub(take_parameters, text)
    return (text if rest == text else re.sub(r"\n{3,}", "\n\n", rest)).strip(), described


def _blocks(section: str) -> Iterator[list[str]]:
    """Each line, with the blank lines and the further indented ones that follow it."""
    block: list[str] = []
    for line in section.splitlines(keepends=True):
        continues = block and block[0].strip() and _indent(line) > _indent(block[0])
        if block and line.strip() and not continues:
            yield block
            block = []
        block.append(line)
    if block:
        yield block


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
