"""The participants table: its people, its columns and what they hold."""
