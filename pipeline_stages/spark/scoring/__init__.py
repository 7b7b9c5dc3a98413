"""Predictions as lazy columns."""
