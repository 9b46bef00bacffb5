"""Functional connectomes, from images or from another program."""
