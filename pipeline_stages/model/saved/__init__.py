"""The saved format, which docs/saved-models.md describes."""
