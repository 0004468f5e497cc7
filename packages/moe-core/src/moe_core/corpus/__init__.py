"""A user's collection of files: finding, splitting and preparing it."""
