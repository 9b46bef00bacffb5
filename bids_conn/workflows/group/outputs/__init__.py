"""The writers. They read the result of a run, and change nothing."""
