"""Tables as people and other programs save them, and our own TSV files."""
