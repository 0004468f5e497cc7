"""The `demo` page."""
