"""Ranking tools and documents against a query."""
