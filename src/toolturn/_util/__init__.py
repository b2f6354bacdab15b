"""Helpers that know nothing of tools, models or runs."""
