"""A transcript's tool items, as both protocols show them to a page that has reloaded."""

import base64
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from toolturn import Pending
from toolturn.messages import Media
from toolturn.web.errors import CALL_ERRORS
from toolturn.web.ids import call_of

Item = dict[str, Any]


def as_base64(media: Media) -> str:
    return base64.b64encode(media.data).decode()


def for_display(transcript: Iterable[Item]) -> Iterator[Item]:
    """The items without the words of errors, and with one item for each question.

    A tool item may have `question`, its `Pending`. One that waits for another's has the status
    `waiting`.
    """
    asked: set[str] = set()
    for item in transcript:
        if item["role"] != "tool":
            yield item
            continue
        pending = msgspec.convert(item.get("pending", []), list[Pending])
        questions = {call_of(question.id): question for question in pending}
        if item["id"] not in questions and item["id"] not in asked:
            status = "waiting" if "pending" in item else item["status"]
            yield {**item, "status": status, "result": CALL_ERRORS.get(status, item["result"])}
        for call_id, question in questions.items():
            if call_id not in asked:
                asked.add(call_id)
                yield _question_item(call_id, question)


def _question_item(call_id: str, question: Pending) -> Item:
    status = "unknown" if question.reason == "outcome_unknown" else "pending"
    return {
        "role": "tool",
        "id": call_id,
        "name": question.name,
        "arguments": question.arguments,
        "status": status,
        "result": CALL_ERRORS.get(status),
        "question": question,
    }


def described(pending: Pending) -> Item:
    """All that a person needs to decide a call, as JSON data."""
    return {**msgspec.structs.asdict(pending), "unsettled": list(pending.unsettled)}
