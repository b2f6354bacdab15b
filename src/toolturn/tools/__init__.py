"""From functions to tools, and from their return values to results."""
