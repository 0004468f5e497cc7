"""Playing with a person, in real time."""
