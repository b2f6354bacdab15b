"""A Django project in one file. `python django_site.py FOLDER PATH` prints that view's answer."""

import asyncio
import json
import sys
import threading
import time

import django
from asgiref.sync import SyncToAsync
from django.conf import settings
from django.db import connection, connections, models, transaction
from django.http import JsonResponse, StreamingHttpResponse
from django.urls import path
from django.utils import timezone, translation

from toolturn import Agent, Context, events, tool
from toolturn.testing import Scripted, calls

settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["testserver"],
    DEBUG_PROPAGATE_EXCEPTIONS=True,
    TIME_ZONE="UTC",
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": sys.argv[1] + "/db"}},
)
django.setup()


class Book(models.Model):
    title = models.CharField(max_length=40)

    class Meta:
        app_label = "shop"


def locale() -> list:
    return [timezone.get_current_timezone_name(), translation.get_language()]


def add_book(title: str):
    Book.objects.create(title=title)
    return Book.objects.values_list("title", flat=True)


async def add_book_async(title: str):
    await Book.objects.acreate(title=title)
    return {"books": Book.objects.values_list("title", flat=True), "locale": locale()}


def told(result):
    return [json.loads(call.result.text) for call in result.calls if not call.parent]


def in_a_transaction(request):
    seen = []

    def note(name):
        seen.append([name, connection.in_atomic_block, *locale()])

    @tool(approval=lambda: note("approval") or False)
    def checked() -> list:
        return locale()

    async def outer(ctx: Context):
        return await ctx.call("add_book", title="inner call")

    helper = Agent(Scripted(calls("add_book", title="inner agent"), "0"), tools=[add_book])
    tools = [add_book, add_book_async, checked, outer, helper.as_tool("helper")]
    reply = [
        calls("add_book", title="tool"),
        calls("checked"),
        calls("outer"),
        calls("helper", task="Go"),
        calls("add_book_async", title="async"),
    ]
    agent = Agent(
        Scripted(reply, "Done."),
        tools=tools,
        instructions=lambda: note("instructions") or "Be brief.",
        validate=lambda answer: note("validate"),
    )
    with transaction.atomic(), timezone.override("Asia/Tokyo"), translation.override("fr"):
        Book.objects.create(title="view")
        result = agent.run("Go")
        transaction.set_rollback(True)
    return JsonResponse(
        {
            "told": told(result),
            "seen": seen,
            "value": type(result.calls[0].value).__name__,
            "left": Book.objects.count(),
            "loop_noted": hasattr(SyncToAsync.threadlocal, "main_event_loop"),
        }
    )


def streamed(request):
    def where() -> int:
        return threading.get_ident()

    def body():
        agent = Agent(Scripted(calls("where"), "Done."), tools=[tool(where, effect="read")])
        for event in agent.stream("Go"):
            if isinstance(event, events.Finished):
                yield json.dumps(told(event.result) == [threading.get_ident()])

    return StreamingHttpResponse(body())


async def asynchronous(request):
    opened = []

    def count() -> list:
        opened.append(connections["default"])
        return [Book.objects.count(), *locale()]

    async def titles():
        return Book.objects.values("title")

    await Book.objects.acreate(title="Dune")
    agent = Agent(Scripted([calls("count"), calls("titles")], "Done."), tools=[count, titles])
    with timezone.override("Asia/Tokyo"), translation.override("fr"):
        result = await agent.arun("Go")
    return JsonResponse({"told": told(result), "closed": opened[0].connection is None})


def without_state():
    """Django is set up, but this thread has nothing of it."""
    both = threading.Barrier(2, timeout=20)

    def meet() -> int:
        return both.wait()

    @tool(timeout=0.05)
    def hang() -> None:
        time.sleep(30)

    reply = [calls("meet"), calls("meet"), calls("hang")]
    result = Agent(Scripted(reply, "Done."), tools=[meet, hang]).run("Go")
    return [call.error for call in result.calls]


urlpatterns = [path(view.__name__, view) for view in (in_a_transaction, streamed, asynchronous)]

if __name__ == "__main__":
    from django.test import AsyncClient, Client

    with connection.schema_editor() as editor:
        editor.create_model(Book)
    connection.close()
    if sys.argv[2] == "without_state":
        print(json.dumps(without_state()))
    elif sys.argv[2] == "asynchronous":
        print(asyncio.run(AsyncClient().get("/asynchronous")).getvalue().decode())
    else:
        print(Client().get("/" + sys.argv[2]).getvalue().decode())
