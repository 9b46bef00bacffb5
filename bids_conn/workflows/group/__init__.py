"""The group level. It reads only the participants table and what the participant level wrote."""
