"""What the model is told of the functions, from every kind of source."""

import ast
import datetime
import sys
import uuid
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field
from support import need_module
from support.openapi import INTEGER, SHARED, Api, obj, one, parameter, real_data

from toolturn import Agent, Tool, tool
from toolturn.code import code_mode
from toolturn.openapi import connect
from toolturn.testing import Scripted, calls


def run(tools, *programs, **options):
    """What is declared, and the record of each program."""
    model = Scripted(*(calls("run_code", code=code) for code in programs), "Done.")
    with Agent(model, tools=code_mode(tools)) as agent:
        result = agent.run("Go", **options)
    (declared,) = model.requests[0].tools
    return declared.description, [call for call in result.calls if call.name == "run_code"]


class Part(BaseModel):
    cents: int = Field(description="Before tax.")
    parts: "list[Part]"


def test_a_stub_has_types_defaults_and_descriptions():
    def parts(kit: str, limit: int = 5) -> list[Part]:
        """List the parts.

        Args:
            kit: Its code.
        """
        return []

    assert run([parts])[0].endswith(
        "class Part(TypedDict):\n"
        "    cents: int  # Before tax.\n"
        "    parts: list[Any]\n"
        "async def parts(*, kit: str, limit: int = 5) -> list[Part]:\n"
        '    """List the parts.\n    kit: Its code."""'
    )


def test_names_that_python_cannot_take_are_mapped():
    schema = {"properties": dict.fromkeys(["from", "a-b", "a_b", "name", "2x"], INTEGER)}
    names = ["mail.send", "mail_send", "list", "import"]
    tools = [Tool.from_schema(n, "", schema, lambda n=n, **given: [n, given]) for n in names]
    code = (
        "[await mail_send_(from_=1, a_b_=2, a_b=3, name=4, _2x=5), "
        "await mail_send(), await list_(), await import_()]"
    )
    first, *rest = run(tools, code)[1][0].value
    assert first == ["mail.send", {"from": 1, "a-b": 2, "a_b": 3, "name": 4, "2x": 5}]
    assert [name for name, _ in rest] == names[1:]


def test_a_large_catalogue_is_searched():
    tools = [tool(lambda: 0, name=f"filler_{n}") for n in range(100)]
    tools.append(tool(lambda: 21, name="weather", description="The temperature outside."))
    programs = "await search_functions(query='temperature')", "await weather()"
    description, (found, used) = run(tools, *programs)
    assert "filler" not in description and "search_functions" in description
    assert ("async def weather()" in found.value, used.value) == (True, 21)


@pytest.mark.parametrize("granted", [False, True])
def test_a_tool_is_shown_and_run_only_within_its_scopes(granted):
    wire = tool(lambda: 1, name="wire_money", scopes=["bank"])
    programs = "await search_functions(query='wire money')", "await wire_money()"
    description, (found, used) = run([wire], *programs, scopes=["bank"] * granted)
    assert ("wire_money" in description + found.value, not used.error) == (granted, granted)


async def test_run_code_is_made_anew_only_when_its_tools_change():
    class Changing:
        tools = (tool(lambda: 1, name="first"),)

        async def list_tools(self):
            return self.tools

    source = Changing()
    code = code_mode([source])
    assert await code.list_tools() is await code.list_tools()
    source.tools = (tool(lambda: 2, name="second"),)
    assert "second()" in (await code.list_tools())[0].description


def test_an_openapi_operation_has_its_result_type():
    reply = {"description": "", "content": {"application/json": {"schema": obj("n", n=INTEGER)}}}
    spec = one(parameter("page-size", "query", INTEGER), responses={"200": reply})
    with Api() as api:
        api.fallback = {"n": 4}
        programs = "(await op(page_size=2))['n']", "(await op())['m']"
        _, (right, wrong) = run([connect(spec, base_url=api.url)], *programs)
    assert (right.value, wrong.error, len(api.requests)) == (4, "validation", 1)


SERVER = """
from mcp.server import MCPServer
from pydantic import BaseModel

class Part(BaseModel):
    cents: int

server = MCPServer("parts")

@server.tool()
def part(cents: int) -> Part:
    return Part(cents=cents)

@server.tool()
def parts(count: int) -> list[Part]:
    return [Part(cents=n) for n in range(count)]

server.run()
"""


@pytest.mark.slow
def test_mcp_tools():
    need_module("mcp")
    from toolturn import mcp

    source = mcp.connect([sys.executable, "-c", SERVER], approval=False)
    _, (call,) = run([source], "[await part(cents=2), await parts(count=2)]")
    assert call.value == [{"cents": 2}, [{"cents": 0}, {"cents": 1}]]


@pytest.mark.slow
@pytest.mark.parametrize("name", SHARED)
def test_the_stubs_of_real_apis_are_python_that_the_checker_takes(name):
    from toolturn.code.stubs import Stubs, functions_of

    tools = connect(real_data(name), base_url="http://127.0.0.1:1").tools()
    some = tools[:: max(len(tools) // 25, 1)]
    functions = functions_of(some)
    for function, item in functions.items():
        ast.parse(Stubs({function: item}, documented=True).text)
    code = f"if len([{', '.join(functions)}]) == 0:\n  await {next(iter(functions))}(1)"
    assert "Too many positional arguments" in run(some, code)[1][0].result.text


def test_a_format_is_told_inside_a_union_or_a_list():
    def find(since: datetime.date | None, ids: list[uuid.UUID] | None) -> str:
        return ""

    assert '"""since: date\n    ids: uuid"""' in run([find])[0]


def test_a_mistake_is_told_once():
    def find() -> str:
        return ""

    (call,) = run([find], "```python\nawait find()\n```")[1]
    assert call.result.text.count("line 1: Got unexpected token") == 1


def test_a_returned_decimal_is_not_shown_as_plain_text():
    class Bill(BaseModel):
        net: Decimal
        tax: Decimal | None = Field(description="In euros.")

    def bill() -> Bill: ...

    def total() -> Decimal: ...

    def prices() -> dict[str, list[Decimal]]: ...

    stubs = run([bill, total, prices])[0]
    assert "net: str  # decimal" in stubs
    assert "# In euros. (decimal)" in stubs
    assert stubs.count("Returns: decimal") == 2


def test_an_agent_can_have_two_code_modes():
    def one() -> int:
        return 1

    def two() -> int:
        return 2

    replies = calls("run_code", code="await one()"), calls("other", code="await two()"), "Done."
    tools = [code_mode([one]), code_mode([two], name="other")]
    with Agent(Scripted(*replies), tools=tools) as agent:
        made = agent.run("Go").calls
    assert [call.name for call in made] == ["run_code", "one", "other", "two"]
    assert not any(call.error for call in made)
