"""Who and what is analysed."""
