"""What the book needs beyond the models, theory and metrics; no estimator uses it."""
