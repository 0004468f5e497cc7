"""Pieces as arrays of notes and bars, and the theory that is read from them."""
