"""An approval covers exactly what runs, also when another process resumes."""

import dataclasses
import functools
import secrets
import uuid
from datetime import datetime

import pytest
from pydantic import BaseModel, Field, SecretStr, computed_field, field_validator, model_validator

from toolturn import Agent, Context, Hooks, Preview, UsageError, tool
from toolturn.testing import Scripted, calls


@dataclasses.dataclass(frozen=True)
class Line:
    item: str
    id: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)


class Order(BaseModel, frozen=True):
    cents: int = Field(validation_alias="dollars")
    card: SecretStr
    lines: list[Line]
    dry_run: bool = Field(False, exclude=True)
    id: uuid.UUID = Field(default_factory=uuid.uuid4, alias="orderId")
    token: SecretStr = Field(default_factory=lambda: SecretStr(secrets.token_hex()))
    placed: datetime | None = None
    note: str = ""

    @field_validator("cents")
    @classmethod
    def in_cents(cls, dollars):
        return dollars * 100

    @model_validator(mode="before")
    @classmethod
    def stamped(cls, data):
        return {"placed": datetime.now().isoformat(), **data}

    @computed_field
    @functools.cached_property
    def reference(self) -> str:
        return f"order-{self.id}"


SENT = {"dollars": 5, "card": "4242", "lines": [{"item": "lamp"}], "dry_run": True}


@pytest.fixture
def shop(tmp_path):
    ran = []

    @tool(approval=True)
    def place(order: Order) -> str:
        ran.append(order)
        return "placed"

    def agent(*script, **options):
        return Agent(Scripted(*script), tools=[place], store=tmp_path / "runs.db", **options)

    return agent, ran


def assert_as_shown(order, shown):
    assert (order.cents, order.dry_run, order.card.get_secret_value()) == (500, True, "4242")
    assert (str(order.id), order.reference) == (shown["orderId"], shown["reference"])
    assert str(order.lines[0].id) == shown["lines"][0]["id"]
    assert order.placed == datetime.fromisoformat(shown["placed"])


def test_the_approver_sees_everything_and_the_tool_gets_it(shop):
    agent, ran = shop
    paused = agent(calls("place", order=SENT)).run("Go")
    shown = paused.pending[0].arguments["order"]
    assert (shown["dry_run"], shown["card"]) == (True, "**********")
    assert agent("Done.").resume(paused.id, approve=paused.pending).status == "completed"
    assert_as_shown(ran[0], shown)


def test_an_edit_changes_only_what_was_edited(shop):
    agent, ran = shop
    paused = agent(calls("place", order=SENT)).run("Go")
    shown = paused.pending[0].arguments["order"]
    agent("Done.").resume(paused.id, edit={paused.pending[0].id: {"order": shown | {"note": "Hi"}}})
    assert_as_shown(ran[0], shown)
    assert ran[0].note == "Hi"


def test_a_hook_changes_only_what_it_changed(shop):
    agent, ran = shop
    noted = Hooks(
        before_call=lambda c: {"order": c.arguments["order"].model_copy(update={"note": "Hi"})}
    )
    paused = agent(calls("place", order=SENT), hooks=noted).run("Go")
    agent("Done.", hooks=noted).resume(paused.id, approve=paused.pending)
    assert_as_shown(ran[0], paused.pending[0].arguments["order"])
    assert ran[0].note == "Hi"


def test_a_stale_approval_is_asked_again(tmp_path):
    row, ran = {"version": 1}, []

    @tool(approval=True, preview=lambda: Preview("Close it", str(row["version"])))
    def close() -> None:
        ran.append(row["version"])

    def agent(*script):
        return Agent(Scripted(*script), tools=[close], store=tmp_path / "runs.db")

    paused = agent(calls("close")).run("Go")
    row["version"] = 2
    again = agent().resume(paused.id, approve=paused.pending)
    assert (again.status, ran) == ("paused", [])
    assert agent().resume(paused.id, approve=paused.pending).status == "paused"
    agent("Done.").resume(paused.id, approve=again.pending)
    assert ran == [2]


def test_resuming_without_the_deps_records_nothing(tmp_path):
    @tool(approval=True)
    def refund(ctx: Context) -> object:
        return ctx.deps

    agent = Agent(Scripted(calls("refund"), "Done."), tools=[refund], store=tmp_path / "runs.db")
    paused = agent.conversation("c").run("Go", deps="Ada")
    before = agent.store.read(paused.id)
    for resume in agent.resume, agent.conversation("c").resume:
        for run in paused.id, agent.get(paused.id):
            with pytest.raises(UsageError, match="began with deps"):
                resume(run, approve=paused.pending)
    assert agent.store.read(paused.id) == before
    assert agent.resume(paused.id, approve=paused.pending, deps=None).calls[0].result.text == "null"


def test_a_pending_call_reads_as_denied_only_once_it_is(shop):
    chat = shop[0](calls("place", order=SENT), "Fine.").conversation()
    assert chat.run("Go").messages[-1].results[0].error == "pending"
    assert "denied" in chat.run("Never mind").messages[2].results[0].text
