"""Boutiques and Brainlife, both driven by the table of options."""
