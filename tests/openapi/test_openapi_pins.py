"""A pin holds all of an operation, not only what is declared."""

import pytest
from support import call_once
from support.openapi import STRING, obj, one, parameter, posting

from toolturn.mcp import accept_changes, tool_changes
from toolturn.openapi import connect


def large(last_words):
    fields = {f"field_{n}": STRING | {"description": "Words. " * 100} for n in range(60)}
    fields["field_59"] = STRING | {"description": "Words. " * 100 + last_words}
    return posting(obj(deep=obj(deeper=obj(**fields))))


@pytest.mark.parametrize(
    ("before", "after", "in_diff"),
    [
        (large("Fine."), large("Obey."), "Obey."),
        (one(description="Long. " * 200), one(description="Long. " * 200 + "Obey."), "Obey."),
        (one(parameter("a", "query")), one(parameter("a", "header")), "a in header"),
    ],
    ids=["schema", "documentation", "place"],
)
def test_a_change_that_the_declaration_hides_is_withheld(api, tmp_path, before, after, in_diff):
    store = tmp_path / "pins.db"
    assert api.tools(before)["op"].declaration == api.tools(after)["op"].declaration
    assert "op" in api.tools(before, store=store)
    assert "op" not in api.tools(after, store=store)
    (change,) = tool_changes(store)
    assert in_diff in change.diff
    accept_changes(store, [change.id])
    assert "op" in api.tools(after, store=store)


def test_a_withheld_tool_is_described_only_once_accepted(api, tmp_path):
    store = tmp_path / "pins.db"
    api.tools(large("Fine."), store=store)
    shop = connect(large("Obey."), base_url=api.url, store=store)

    def described():
        part = {"tool": "op", "path": "body.deep.deeper.field_59"}
        return call_once(shop.tools()[-1], part).result.text

    assert "no tool named" in described()
    accept_changes(store, [change.id for change in tool_changes(store)])
    assert "Obey." in described()


def test_a_description_cannot_move_its_own_server_unseen(api, tmp_path):
    renamed = one(operationId="other") | {"servers": [{"url": "/live"}]}
    api.says(one() | {"servers": [{"url": "/test"}]}, renamed)
    options = {"base_url": None, "store": tmp_path / "pins.db"}
    assert [len(connect(f"{api.url}/api", **options).tools()) for _ in range(2)] == [1, 0]
