"""A REST API as a toolset, from its OpenAPI or Swagger description."""

from toolturn.openapi.connection import Connection, connect

__all__ = ["Connection", "connect"]
