"""A run's results as records, summaries, figures and pages."""
