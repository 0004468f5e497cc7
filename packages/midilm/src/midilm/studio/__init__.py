"""The `studio` page and its HTTP API."""
