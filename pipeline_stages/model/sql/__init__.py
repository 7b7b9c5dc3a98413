"""A predictor evaluated in SQL. `arrays` is its other evaluator."""
