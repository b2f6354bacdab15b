"""Back ends that take calls out of another back end's text."""

import re
from abc import abstractmethod
from collections.abc import AsyncGenerator, Sequence

from msgspec.structs import replace

from toolturn._util.generators import owned
from toolturn._util.schemas import Schema
from toolturn.core.events import TextDelta
from toolturn.core.messages import AUTO, Reasoning, Reply, Request, Results, Text, ToolChoice
from toolturn.providers.backend import Backend
from toolturn.providers.decoder import Delta
from toolturn.providers.text.calls import TAGS, Offered, ParsedText, read_calls, warn_of_text_call
from toolturn.providers.text.prompt import as_prompted, offered_tools

_HEAD = 40  # characters: enough to tell whether a reply opens like a call
MAX_LEADING_SPACE = 1000
_OPENS_LIKE_A_CALL = re.compile(
    r'(```\w*+\s*+)?(\[?\s*\{\s*"(name|arguments|parameters)"|<tool_|<fu)'
)
_QUOTING = re.compile(r"\\[nrt]|[\s\\]|&lt;|<")


class Withheld:
    """Passes on streamed text, up to the first thing that may turn out to be a call."""

    def __init__(self) -> None:
        self.passed = 0
        self._waiting = ""
        self._stopped = False

    def feed(self, text: str) -> str:
        if self._stopped:
            return ""
        waiting = self._waiting = self._waiting + text
        if not self.passed:
            if len(waiting) - len(text) > MAX_LEADING_SPACE:
                self._stopped = True  # the text still comes, with the reply
                return ""
            head = waiting.lstrip()
            if head[:1] in "{[<`" and len(head) < _HEAD:
                return ""
            if _OPENS_LIKE_A_CALL.match(head):
                self._stopped = True
                return ""
        end = len(waiting)
        for bracket in re.finditer("<", waiting):
            start = waiting[bracket.start() : bracket.start() + _HEAD]
            self._stopped = start.startswith(TAGS)
            if self._stopped or any(tag.startswith(start) for tag in TAGS):
                end = bracket.start()
                break
        self._waiting = waiting[end:]
        self.passed += end
        return waiting[:end]


class _TextReader(Backend):
    def __init__(self, inner: Backend, model: str) -> None:
        self._inner, self._model = inner, model
        self.quirks, self.account = inner.quirks, inner.account

    def supports_output_schema(self, schema: Schema) -> bool:
        return self._inner.supports_output_schema(schema)

    def _sent(self, request: Request) -> Request:
        return request

    @abstractmethod
    def _apply(self, reply: Reply, parsed: ParsedText, offered: Offered) -> Reply:
        """The reply to give, where its text holds calls or an attempt at one."""

    async def respond(self, request: Request) -> AsyncGenerator[Sequence[Delta | Reply]]:
        offered = offered_tools(request)
        withheld = Withheld()
        async with owned(self._inner.respond(self._sent(request))) as batches:
            async for batch in batches:
                items: list[Delta | Reply] = []
                for item in batch:
                    if not offered or not isinstance(item, (TextDelta, Reply)):
                        items.append(item)
                    elif isinstance(item, Reply):
                        reply = self._read(item, request, offered)
                        if rest := reply.text[withheld.passed :]:
                            items.append(TextDelta(rest))
                        items.append(reply)
                    elif text := withheld.feed(item.text):
                        items.append(TextDelta(text))
                if items:
                    yield items

    def _read(self, reply: Reply, request: Request, offered: Offered) -> Reply:
        if reply.calls or reply.ending not in ("done", "length"):
            return reply
        parsed = read_calls(reply.text, offered, cut_off=reply.ending == "length")
        markup = reply.text[len(parsed.prose) : len(reply.text.rstrip()) - len(parsed.rest)]
        if not markup.strip() or _quotes_a_result(markup, request):
            return reply
        return self._apply(reply, parsed, offered)

    async def aclose(self) -> None:
        await self._inner.aclose()


class TextProtocol(_TextReader):
    """`tool_protocol="text"`: the prompt declares the tools, and the server sees only text."""

    def __init__(self, inner: Backend, model: str) -> None:
        super().__init__(inner, model)
        if self.quirks.output == "with_tools":  # a schema on the answer leaves no room for tags
            self.quirks = replace(self.quirks, output="alone")

    def supports_tool_choice(self, choice: ToolChoice) -> bool:
        return choice == AUTO

    def _sent(self, request: Request) -> Request:
        instructions, messages = as_prompted(request, images=self.quirks.result_images)
        return Request(
            messages, instructions, (), AUTO, True, request.output_schema, request.encode_cache
        )

    def _apply(self, reply: Reply, parsed: ParsedText, offered: Offered) -> Reply:
        if parsed.rest and not parsed.rest.lstrip(" ").startswith(("\n", "\r")):
            return reply  # the markup is the subject of a sentence
        # Amid prose it may be a call or an example, so the model is asked again.
        if parsed.malformed or (parsed.rest and parsed.prose.strip()):
            return replace(_with_calls(reply, ParsedText(parsed.prose)), ending="malformed")
        return _with_calls(reply, parsed)


class Recovery(_TextReader):
    """`recover_calls=True`: a reply that is nothing but calls of offered tools counts as calls."""

    def supports_tool_choice(self, choice: ToolChoice) -> bool:
        return self._inner.supports_tool_choice(choice)

    def stop_forcing(self) -> None:
        self._inner.stop_forcing()
        self.quirks = self._inner.quirks

    def _apply(self, reply: Reply, parsed: ParsedText, offered: Offered) -> Reply:
        alone = not parsed.prose.strip() and not parsed.rest
        if alone and parsed.calls and all(call.name in offered for call in parsed.calls):
            recovered = _with_calls(reply, parsed)
            # The provider did not make these calls, so it must not expect its signature on them.
            return replace(recovered, message=replace(recovered.message, producer=""))
        if alone and parsed.malformed and not reply.text.lstrip().startswith("```"):
            return replace(_with_calls(reply, parsed), ending="malformed")
        warn_of_text_call(reply, self._model)
        return reply


def _with_calls(reply: Reply, parsed: ParsedText) -> Reply:
    """Opaque state on the text would bring the markup back, so only the reasoning keeps its."""
    reasoning = [part for part in reply.message.parts if isinstance(part, Reasoning)]
    prose = [Text(parsed.prose)] if parsed.prose.strip() else []
    return replace(reply, message=replace(reply.message, parts=(*reasoning, *prose, *parsed.calls)))


def _quotes_a_result(markup: str, request: Request) -> bool:
    """A model that repeats a page which holds a call has not chosen to make that call."""
    results = (r for m in request.messages if isinstance(m, Results) for r in m.results)
    suspects = [r.text for r in results if "name" in r.text or "function=" in r.text]
    wanted = _QUOTING.sub("", markup)
    return any(wanted in _QUOTING.sub("", text) for text in suspects)
