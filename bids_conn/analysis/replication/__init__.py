"""Test a finished analysis's findings in a new study."""
