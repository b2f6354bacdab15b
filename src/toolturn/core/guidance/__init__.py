"""Pure functions that steer a small model. Nothing in them is keyed to a tool or a question."""
