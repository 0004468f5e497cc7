"""Writing music token by token."""
