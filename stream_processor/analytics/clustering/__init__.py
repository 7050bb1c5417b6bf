"""General-purpose clustering algorithms and their scikit-learn estimators."""
