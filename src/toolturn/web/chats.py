"""Users' conversations in the agent's store. Every stored id begins with its owner's."""

import asyncio
import re
from collections.abc import AsyncGenerator, Iterator
from typing import Any
from urllib.parse import unquote

from toolturn import Agent
from toolturn.errors import UsageError
from toolturn.events import Entry, Event, Finished, RunStarted
from toolturn.messages import Media, User
from toolturn.store import ConversationSummary, RunSummary, Store
from toolturn.web.errors import HttpError
from toolturn.web.transcripts import Item

_MAX_STORED_ID = 200


class Chats:
    """A conversation is stored as `name/user/chat`, where the user's id has no slash."""

    def __init__(self, agent: Agent[Any], name: str) -> None:
        if agent.store is None:
            raise UsageError("web.app needs an agent with a store, such as store='chats.db'.")
        if not re.fullmatch(r"[\w-]{1,30}", name):
            raise UsageError("The app's name is 1 to 30 letters, digits, hyphens or underscores.")
        self.agent, self._name = agent, name
        self.store: Store = agent.store

    def prefix(self, owner: str) -> str:
        escaped = owner.replace("%", "%25").replace("/", "%2F")
        return f"{self._name}/{escaped}/"

    def stored_id(self, owner: str, chat: str) -> str:
        prefix = self.prefix(owner)
        longest = _MAX_STORED_ID - len(prefix)
        if not (0 < len(chat) <= longest and chat.isprintable()):
            message = f"A conversation's id is printable text of 1 to {longest} characters."
            raise HttpError(400, message)
        return prefix + chat

    def locate(self, run: RunSummary) -> tuple[str, str] | None:
        """The owner and the client's id for the conversation, if the run is one of this app's."""
        parts = (run.conversation or "").split("/", 2)
        if run.parent or len(parts) != 3 or parts[0] != self._name:
            return None
        return unquote(parts[1]), parts[2]

    def labels(self, owner: str | None) -> dict[str, Any]:
        """The metadata by which the store finds one user's runs, or everyone's."""
        return {} if owner is None else {"user": owner}

    def latest(self, conversation: str) -> RunSummary | None:
        """A conversation's latest run. It blocks."""
        return next(iter(self.store.runs(conversation=conversation, limit=1)), None)

    async def page(self, owner: str, limit: int, before: str | None) -> list[Item]:
        prefix = self.prefix(owner)
        after = before and self.stored_id(owner, before)
        try:
            found = await asyncio.to_thread(
                self.store.conversations, prefix=prefix, limit=limit, before=after or None
            )
        except UsageError:
            raise HttpError(400, "before must name one of your conversations.") from None
        return [_listed(chat, prefix) for chat in found]

    def answer(
        self, owner: str, chat: str, prompt: list[str | Media], protocol: str, deps: Any
    ) -> AsyncGenerator[Event]:
        conversation = self.agent.conversation(self.stored_id(owner, chat))
        metadata = {**self.labels(owner), "protocol": protocol}
        return conversation.astream(prompt, deps=deps, metadata=metadata)

    async def retry(
        self, owner: str, chat: str, prompt: list[str | Media], protocol: str, deps: Any
    ) -> AsyncGenerator[Event]:
        """Answer a prompt that may have arrived before, without making its calls again."""
        run = await asyncio.to_thread(self.latest, self.stored_id(owner, chat))
        entries = await asyncio.to_thread(self.store.read, run.id) if run else []
        if not (run and _began_with(entries[0], prompt)):
            events = self.answer(owner, chat, prompt, protocol, deps)
        elif run.status == "running":
            raise HttpError(409, "This prompt is still being answered.")
        else:
            for entry in entries:  # the client has dropped what it had of the answer
                yield entry
            events = self.agent.astream_resume(run.id, deps=deps)
        async for event in events:
            yield event

    async def replay(self, run_id: str, start: int) -> AsyncGenerator[Event]:
        """What a stopped run has journalled from a position on."""
        result = await self.agent.aget(run_id)
        for entry in await asyncio.to_thread(self.store.read, run_id, start):
            yield entry
        if result.status not in ("completed", "paused"):
            raise HttpError(409, f"The decision was recorded, and the run is {result.status}.")
        yield Finished(result)

    async def transcript(self, conversation: str) -> list[Item]:
        """The transcript, in which a prompt with attachments also has them whole, as `media`."""
        items = await self.agent.conversation(conversation).atranscript()
        prompts = [item for item in items if "attachments" in item]
        turns = await asyncio.to_thread(self.store.turns, conversation) if prompts else []
        sent = _sent_attachments(turns)
        for item in prompts:
            # By what they say, since a transcript leaves out the prompts that were refused.
            wanted = item["text"], item["attachments"]
            item["media"] = next((media for said, media in sent if said == wanted), [])
        return items


def _sent_attachments(turns: list[list[Entry]]) -> Iterator[tuple[Any, list[Media]]]:
    """Each prompt's text and attachments as a transcript has them, and the attachments whole."""
    for start, *_ in turns:
        for message in start.messages if isinstance(start, RunStarted) else ():
            if isinstance(message, User):
                media = [part for part in message.parts if isinstance(part, Media)]
                listed = [{"name": each.name, "type": each.media_type} for each in media]
                yield (message.text, listed), media


def _listed(chat: ConversationSummary, prefix: str) -> Item:
    return {
        "id": chat.id.removeprefix(prefix),
        "prompt": chat.prompt,
        "status": chat.latest.status,
        "created": chat.created,
        "updated": chat.latest.updated,
    }


def _began_with(start: Any, prompt: list[str | Media]) -> bool:
    last = start.messages[-1]
    if not isinstance(last, User):
        return False
    sent = [part if isinstance(part, Media) else part.text for part in last.parts]
    return sent == [part for part in prompt if isinstance(part, Media) or part.strip()]
