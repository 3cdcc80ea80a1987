"""Noisy data, and posteriors given those data."""
