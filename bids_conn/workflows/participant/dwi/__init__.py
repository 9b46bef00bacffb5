"""Structural connectomes: imported, counted, or tracked anew."""
