"""The loop: from a prompt, through requests and calls, to a result."""
