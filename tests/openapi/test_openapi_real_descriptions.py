"""Every operation of the shared descriptions, and of GitHub's, in every dialect."""

import json

import pytest
from support import dialects
from support.openapi import SHARED, real_path

from toolturn import Agent
from toolturn.openapi import connect
from toolturn.testing import Scripted

pytestmark = pytest.mark.slow
OPERATIONS = SHARED | {"github": 1234}
BATCH = 100


@pytest.fixture(scope="module", params=OPERATIONS)
def described(request):
    tools = connect(real_path(request.param), base_url=None).tools()
    return OPERATIONS[request.param], tools


def test_every_operation_has_a_whole_schema_to_validate_with(described, caplog):
    count, tools = described
    operations = [tool for tool in tools if not tool.pinned]
    assert len(operations) == count
    for tool in operations:
        _, problems = tool.validator.check({"no such argument": 1})
        assert ("no such argument",) in problems
        assert tool.output_schema is None or isinstance(tool.output_schema, dict)
    assert not caplog.text


@pytest.mark.parametrize("dialect", dialects.SPECS)
def test_every_operation_is_declared_within_8_kb(described, dialect, server):
    _, tools = described
    server.fallback = dialects.answer(dialect, "done", stream=False)
    for start in range(0, len(tools), BATCH):
        batch = tools[start : start + BATCH]
        server.model(dialects.SPECS[dialect], stream=False).reply("go", tools=batch)
        request = server.requests.pop()
        dialects.assert_valid(request.path, request.body)
        declared = request.body.get("tools") or request.body["toolConfig"]["tools"]
        declared = declared[0].get("functionDeclarations", declared)
        declared = [each for each in declared if "cachePoint" not in each]
        assert len(declared) == len(batch)
        assert max(len(json.dumps(each)) for each in declared) < 8000


@pytest.mark.parametrize(
    ("name", "prompt", "wanted"),
    [
        ("stripe-2022.json", "Create a refund for this charge", "PostRefunds"),
        ("github", "Merge pull request 12", "pulls/merge"),
        ("kubernetes.json", "Read the log of a pod", "readCoreV1NamespacedPodLog"),
    ],
)
def test_search_declares_a_few_tools(name, prompt, wanted):
    model = Scripted("done")
    Agent(model, tools=[connect(real_path(name), base_url=None)]).run(prompt)
    (request,) = model.requests
    added = [tool for message in request.messages for tool in getattr(message, "tools", ())]
    names = [tool.name for tool in (*request.tools, *added)]
    assert wanted in names and len(names) <= 12
