"""Fixed bounds on input, set well above real use. docs/limits.md lists them."""

MAX_REPLY_BYTES = 128 << 20
MAX_CALLS_PER_REPLY = 1024
MAX_NESTING = 100
MAX_SCHEMA_NODES = 100_000
