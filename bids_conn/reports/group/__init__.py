"""The report of a group analysis, drawn from its written tables alone."""
