"""Each participant's page of checks."""
