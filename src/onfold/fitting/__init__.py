"""Training classifiers and fitting guards."""
