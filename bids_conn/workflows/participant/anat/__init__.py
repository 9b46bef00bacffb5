"""Morphological networks."""
