"""The tutorial loop on the openai package: hand-written schemas, no argument validation.

Tutorials run calls one after another; this gathers them, as a careful user would.
"""

import asyncio
import inspect
import json

from . import _sdk

PARAMETERS = {
    "type": "object",
    "properties": {
        "key": {"type": "string", "description": "Identifier of the record."},
        "size": {"type": "integer", "description": "Number of detail bytes to return."},
        "delay_ms": {
            "type": "integer",
            "description": "How long the lookup takes, in milliseconds.",
        },
        "tags": {
            "type": "array",
            "items": {"type": "string"},
            "description": "Labels the record must carry.",
        },
        "mode": {
            "type": "string",
            "enum": ["fast", "full"],
            "description": "How thorough the lookup is.",
        },
    },
    "required": ["key", "size", "delay_ms", "tags"],
}


def make(base_url, model, tools):
    create = _sdk.client(base_url).chat.completions.create
    by_name = {fn.__name__: fn for fn in tools}
    specs = [
        {
            "type": "function",
            "function": {
                "name": n,
                "description": f.__doc__.split("\n")[0],
                "parameters": PARAMETERS,
            },
        }
        for n, f in by_name.items()
    ]

    async def execute(call):
        fn, kwargs = by_name[call["function"]["name"]], json.loads(call["function"]["arguments"])
        content = await (
            fn(**kwargs) if inspect.iscoroutinefunction(fn) else asyncio.to_thread(fn, **kwargs)
        )
        return {"role": "tool", "tool_call_id": call["id"], "content": content}

    async def ask(messages, on_text):
        if not on_text:
            message = (await create(model=model, messages=messages, tools=specs)).choices[0].message
            return message.content, [
                (c.id, c.function.name, [c.function.arguments]) for c in message.tool_calls or ()
            ]
        text, calls = [], {}
        async for chunk in await create(model=model, messages=messages, tools=specs, stream=True):
            delta = chunk.choices[0].delta
            if delta.content:
                text.append(delta.content)
                on_text(delta.content)
            for c in delta.tool_calls or ():
                calls.setdefault(c.index, (c.id, c.function.name, []))[2].append(
                    c.function.arguments
                )
        return "".join(text), calls.values()

    async def run(prompt, on_text):
        messages = [{"role": "user", "content": prompt}]
        for _ in range(1000):
            text, found = await ask(messages, on_text)
            if not found:
                return text
            calls = [
                {"id": i, "type": "function", "function": {"name": n, "arguments": "".join(a)}}
                for i, n, a in found
            ]
            messages.append({"role": "assistant", "content": text or None, "tool_calls": calls})
            messages += await asyncio.gather(*map(execute, calls))

    return run
