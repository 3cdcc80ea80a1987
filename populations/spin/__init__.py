"""Spin laws, and the spin priors that are divided out of samples."""
