"""The importers, for a whole file."""

from bids_conn.io.imports import importers
from bids_conn.io.imports.source import Source


def import_series(path, *arguments, **options):
    return importers.import_series(Source.parse(str(path)), *arguments, **options)


def import_matrix(path, *arguments, **options):
    return importers.import_matrix(Source.parse(str(path)), *arguments, **options)
