"""Fixed bounds on input, set well above real use. docs/reference/limits.md lists them."""

MAX_REPLY_BYTES = 128 << 20
MAX_REPLY_EVENTS = 2_000_000
MAX_REPLY_MARKS = 10_000_000
"""Opening brackets, commas and line ends. Each can become an object far larger than itself."""
MAX_REPLY_PARTS = 20_000
MAX_CALLS_PER_REPLY = 1024
MAX_NESTING = 100
MAX_STORED_NESTING = 300
"""Of a history or a saved conversation, which may hold a schema: that has two levels to each."""
MAX_SCHEMA_NODES = 100_000
