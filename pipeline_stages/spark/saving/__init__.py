"""Saved stages on the file systems that Spark has, and MLlib's own models."""
