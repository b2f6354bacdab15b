"""What goes wrong with one operation, or with one call of it."""

import logging

log = logging.getLogger("toolturn.openapi")


class Malformed(ValueError):
    """A part of the description cannot be used."""


class Unsendable(ValueError):
    """A value fits its schema, but would not stay data in the request."""
