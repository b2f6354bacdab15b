"""Users' conversations in the agent's store. Every stored id begins with its owner's."""

import asyncio
import re
from collections.abc import AsyncGenerator, Iterator
from typing import Any
from urllib.parse import unquote

from toolturn import Agent
from toolturn.errors import UsageError
from toolturn.events import CallFinished, Entry, Event, Finished, RunStarted
from toolturn.messages import Media, User
from toolturn.store import ConversationSummary, RunSummary, Store
from toolturn.store.tables import MAX_ID_LENGTH
from toolturn.web.errors import HttpError
from toolturn.web.inputs import ChatInput
from toolturn.web.resends import fingerprint, is_resent, may_be_resent
from toolturn.web.transcripts import Item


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
        prefix = f"{self._name}/{escaped}/"
        if len(prefix) >= MAX_ID_LENGTH:
            raise HttpError(400, "The user's id is too long to be part of a conversation's id.")
        return prefix

    def stored_id(self, owner: str, chat: str) -> str:
        prefix = self.prefix(owner)
        longest = MAX_ID_LENGTH - len(prefix)
        if not (0 < len(chat) <= longest and chat.isprintable()):
            message = f"A conversation's id is printable text of 1 to {longest} characters."
            raise HttpError(400, message)
        if chat in (".", ".."):
            raise HttpError(400, "A conversation's id cannot be . or .., which no URL can name.")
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

    async def answer(
        self, owner: str, asked: ChatInput, protocol: str, deps: Any
    ) -> AsyncGenerator[Event]:
        """Answer a prompt. If it has arrived before, its calls are not made again."""
        conversation = self.stored_id(owner, asked.chat)
        run = await asyncio.to_thread(self.latest, conversation) if may_be_resent(asked) else None
        if not (run and is_resent(asked, (run.metadata or {}).get("message", ""))):
            metadata = {**self.labels(owner), "protocol": protocol, "message": fingerprint(asked)}
            chat = self.agent.conversation(conversation)
            events = chat.astream(asked.prompt, deps=deps, metadata=metadata)
        elif run.status == "running":
            raise HttpError(409, "This prompt is still being answered.")
        else:
            # The client has dropped what it had of the answer.
            for entry in await asyncio.to_thread(self.store.read, run.id):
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
        """The transcript, in which prompts and results have their attachments whole, as `media`."""
        items = await self.agent.conversation(conversation).atranscript()
        prompts = [item for item in items if "attachments" in item]
        results = [item for item in items if item.get("status") == "succeeded"]
        if not (prompts or results):
            return items
        turns = await asyncio.to_thread(self.store.turns, conversation)
        finished = {e.id: e.result for turn in turns for e in turn if isinstance(e, CallFinished)}
        for item in results:
            if result := finished.get(item["id"]):
                item["media"] = [media for media in result.media if media.data]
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
