"""The importers, for a whole file."""

from bids_conn.io.imports import importers
from bids_conn.io.imports.source import Source


def import_series(path, *arguments, **options):
    return importers.read_named_series(Source.parse(str(path)), *arguments, **options)[:2]


def import_matrix(path, *arguments, **options):
    read = importers.read_named_matrix(Source.parse(str(path)), *arguments, **options)
    return read.names, read.values, read.steps
