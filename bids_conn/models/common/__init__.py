"""Solvers and statistics that several methods use."""
