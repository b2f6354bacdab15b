"""Writes docs/reference/api.md from the docstrings."""

from pathlib import Path

import griffe

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "reference" / "api.md"
MODULES = "testing mcp openapi code web builtin computer quality temporal"
# The classes whose members are listed. The rest are met as values, and `help()` describes them.
DETAILED = (
    "Agent Context Conversation Hooks Model Pending Result ResumeOptions RunOptions "
    "ToolOptions Toolbox Usage"
)
OPTIONS = ("runtime.start.RunOptions", "runtime.resume.ResumeOptions")
OPENING = """# API reference

This page is generated from the docstrings by `python start.py docs`. A method whose name begins
with `a`, such as `arun`, is the async form of the method without it. `help()` lists the members of
the smaller classes. [Events](events.md) and the [extension points](../design/extending.md) have
their own pages.
"""


def signature(name, parameters):
    shown = []
    for parameter in parameters:
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(parameter.kind.value, "")
        if parameter.name not in ("self", "cls"):
            shown.append(stars + parameter.name)
    return f"{name}({', '.join(shown)})"


def one_line(text):
    return " ".join(text.split())


def description(member, parameters):
    """Its docstring's paragraphs, with the arguments as a list."""
    defaults = {p.name: str(p.default) for p in parameters if p.default is not None}
    for section in member.docstring.parse("google", warnings=False) if member.docstring else ():
        if section.kind.value == "text":
            yield section.value
        elif section.kind.value == "parameters":
            yield "\n".join(argument(item, defaults.get(item.name)) for item in section.value)


def argument(item, default):
    name = item.name if default in (None, "None", "()") else f"{item.name}={default}"
    return f"- `{name}`: {one_line(item.description)}"


def members(cls, listed):
    """A line for each documented attribute and method that is not `listed` already."""
    found = cls.all_members
    for name, member in found.items():
        is_async_form = name.startswith("a") and name[1:] in found
        if name.startswith("_") or is_async_form or not member.docstring:
            continue
        text = one_line(member.docstring.value.partition("\n\n")[0])
        shown = signature(name, member.parameters) if member.is_function else name
        line = f"- `{shown}`: {text}"
        if "not public" not in text and line not in listed:
            listed.add(line)
            yield line


def entry(name, member, listed):
    parameters = member.parameters if member.is_function or member.is_class else ()
    paragraphs = list(description(member, parameters))
    lists_its_arguments = any(paragraph.startswith("- `") for paragraph in paragraphs)
    takes_arguments = member.is_function and not lists_its_arguments
    yield f"### `{signature(name, parameters) if takes_arguments else name}`"
    yield from paragraphs
    if name in DETAILED.split() and (lines := "\n".join(members(member, listed))):
        yield from ("It has:", lines) if lists_its_arguments else (lines,)


def render():
    """The page's text."""
    package = griffe.load("toolturn", search_paths=[ROOT / "src"], resolve_aliases=True)
    blocks, listed = [OPENING.strip()], set()
    for module in package, *(package[name] for name in MODULES.split()):
        blocks.append(f"## `{module.path}`")
        names = [str(name) for name in module.exports]
        for name in names:
            member = module[name].final_target if module[name].is_alias else module[name]
            is_async_form = name.startswith("a") and name[1:] in names
            if not is_async_form:
                blocks += entry(name, member, listed)
        if module is package:
            for path in OPTIONS:
                blocks += entry(package[path].name, package[path], listed)
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
