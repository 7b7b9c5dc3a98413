"""A fit for each group of rows: on the workers, and as columns that score by it."""
