"""A user's MIDI file, kept message for message: reading its parts, changing them, and splitting them."""
