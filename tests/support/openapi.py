"""Small descriptions, the real ones, and a loopback server that takes every method."""

import gzip
import json
import os
from pathlib import Path

import yaml

from support import call_once, missing, need_shared
from support.server import Server

SHARED = {
    "adyen.json": 28,
    "discord.json": 242,
    "kratos.json": 60,
    "kubernetes.json": 1123,
    "petstore.yaml": 19,
    "stripe-2022.json": 397,
}
"""With the number of operations in each."""
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
OK = {"200": {"description": "OK"}}


def real_path(name):
    if name != "github":
        return need_shared("openapi") / f"{name}.gz"
    path = Path(os.environ.get("GITHUB_OPENAPI", ""))
    return path if path.is_file() else missing("GitHub's description, as $GITHUB_OPENAPI,")


def real_data(name):
    data = real_path(name).read_bytes()
    data = data if name == "github" else gzip.decompress(data)
    return yaml.safe_load(data) if name.endswith(".yaml") else json.loads(data)


def describe(paths, version="3.0.3", schemas=None, **more):
    head = {"swagger" if version == "2.0" else "openapi": version}
    components = {"components": {"schemas": schemas}} if schemas else {}
    return {**head, "info": {"title": "Shop", "version": "1"}, "paths": paths, **components, **more}


def one(*parameters, path="/x", method="get", version="3.0.3", schemas=None, **operation):
    """A description whose one operation is named `op`."""
    operation = {"operationId": "op", "parameters": list(parameters), "responses": OK, **operation}
    return describe({path: {method: operation}}, version, schemas)


def posting(schema, media_type="application/json", encoding=None, **options):
    form = {"schema": schema} | ({"encoding": encoding} if encoding else {})
    return one(method="post", requestBody={"content": {media_type: form}}, **options)


def parameter(name, place, schema=STRING, **more):
    return {"name": name, "in": place, "schema": schema, "required": place == "path", **more}


def obj(*required, **properties):
    return {"type": "object", "properties": properties} | (
        {"required": list(required)} if required else {}
    )


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


class Api(Server):
    """Answers `{}` unless it has a script."""

    def __init__(self):
        super().__init__()
        self.fallback = {}
        base = self.RequestHandlerClass
        methods = {f"do_{method}": base.do_POST for method in ("PUT", "PATCH", "DELETE")}
        self.RequestHandlerClass = type("Handler", (base,), methods)

    def tools(self, spec, **options):
        from toolturn.openapi import connect

        return {tool.name: tool for tool in connect(spec, base_url=self.url, **options).tools()}

    def call(self, spec, arguments=None, **options):
        """The record of one call to `op`, which needs no approval."""
        return call_once(self.tools(spec, approval=False, **options)["op"], arguments or {})

    def sent(self, spec, arguments=None, **options):
        call = self.call(spec, arguments, **options)
        assert not call.result.error, call.result.text
        return self.requests[-1]

    def refusal(self, spec, arguments, **options):
        """What the model is told of a call that was not sent."""
        before = len(self.requests)
        result = self.call(spec, arguments, **options).result
        assert result.error == "validation" and len(self.requests) == before, result.text
        return json.loads(result.text)["details"]
