"""The agent, its driver and its executor."""
