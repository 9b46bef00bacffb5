"""Label images and the tables that name their nodes."""
