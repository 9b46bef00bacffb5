"""The outputs of QSIPrep and QSIRecon, and tractograms."""
