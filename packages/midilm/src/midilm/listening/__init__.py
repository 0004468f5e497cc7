"""A blind listening test: its page, and the mean opinion scores from its ratings."""
