"""Pages for the user's own browser."""
