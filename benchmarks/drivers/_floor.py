"""The least a correct loop can do: a lower bound, with no retries, events or error handling.

Arguments are validated, each message is encoded once, and a streamed call starts as soon as
the next one begins. floor_aiohttp gives it the means to move bytes.
"""

import asyncio
import functools
import inspect
from concurrent.futures import ThreadPoolExecutor

import msgspec

HEADERS = {"Authorization": "Bearer unused", "Content-Type": "application/json"}
encode = msgspec.json.encode
threads = ThreadPoolExecutor(64)


class Function(msgspec.Struct):
    name: str | None = None
    arguments: str = ""


class Call(msgspec.Struct):
    function: Function
    id: str | None = None
    index: int = 0


class Message(msgspec.Struct):
    content: str | None = None
    tool_calls: list[Call] | None = None


class Choice(msgspec.Struct):
    message: Message | None = None
    delta: Message | None = None


class Reply(msgspec.Struct):
    choices: list[Choice]


decode_reply = msgspec.json.Decoder(Reply).decode


def define(fn):
    summary, _, rest = inspect.getdoc(fn).partition("\n\nArgs:\n")
    docs = dict(line.strip().split(": ", 1) for line in rest.splitlines())
    fields = [
        (p.name, p.annotation) if p.default is p.empty else (p.name, p.annotation, p.default)
        for p in inspect.signature(fn).parameters.values()
    ]
    struct = msgspec.defstruct("Args", fields, forbid_unknown_fields=True)
    schema = msgspec.json.schema_components([struct])[1]["Args"]
    del schema["title"]
    for name, prop in schema["properties"].items():
        prop["description"] = docs[name]
    decode, is_async = msgspec.json.Decoder(struct).decode, inspect.iscoroutinefunction(fn)

    async def execute(arguments):
        kwargs = msgspec.structs.asdict(decode(arguments))
        if is_async:
            return await fn(**kwargs)
        return await asyncio.get_running_loop().run_in_executor(
            threads, functools.partial(fn, **kwargs)
        )

    spec = {"name": fn.__name__, "description": summary, "parameters": schema}
    return {"type": "function", "function": spec}, execute


def make(model, tools, post, post_stream):
    """`post(body)` returns the reply's bytes; `post_stream(body)` yields them as they arrive."""
    specs, executors = zip(*map(define, tools), strict=True)
    execute = {fn.__name__: e for fn, e in zip(tools, executors, strict=True)}
    head = encode({"model": model, "tools": specs})[:-1]
    plain = head + b',"messages":['
    streamed = head + b',"stream":true,"stream_options":{"include_usage":true},"messages":['

    def start(call):
        return call, asyncio.create_task(execute[call.function.name](call.function.arguments))

    async def read_stream(body, on_text):
        text, started, call, parts, tail = [], [], None, [], b""

        def finish_call():
            if call:
                call.function.arguments = "".join(parts)
                started.append(start(call))

        async for data in post_stream(body):
            *lines, tail = (tail + data).split(b"\n")
            for line in lines:
                if not line.startswith(b"data: {"):
                    continue
                for choice in decode_reply(line[6:]).choices:
                    if choice.delta.content:
                        text.append(choice.delta.content)
                        on_text(choice.delta.content)
                    for piece in choice.delta.tool_calls or ():
                        if call is None or piece.index != call.index:
                            finish_call()
                            call, parts = piece, []
                        parts.append(piece.function.arguments)
        finish_call()
        return "".join(text), started

    async def run(prompt, on_text):
        parts = [streamed if on_text else plain, encode({"role": "user", "content": prompt})]
        for _ in range(1000):
            body = b"".join([*parts, b"]}"])
            if on_text:
                text, started = await read_stream(body, on_text)
            else:
                message = decode_reply(await post(body)).choices[0].message
                text, started = message.content, [start(c) for c in message.tool_calls or ()]
            if not started:
                return text
            calls = [{"id": c.id, "type": "function", "function": c.function} for c, _ in started]
            parts.append(
                b"," + encode({"role": "assistant", "content": text or None, "tool_calls": calls})
            )
            for call, task in started:
                parts.append(
                    b"," + encode({"role": "tool", "tool_call_id": call.id, "content": await task})
                )

    return run
