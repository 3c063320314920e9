"""Datasets as training reads them: labelled, and cut down to the work."""
