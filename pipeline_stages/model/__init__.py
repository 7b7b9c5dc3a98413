"""A model as a plain value: its formula, its terms, its scores and its saved form. No Spark."""
