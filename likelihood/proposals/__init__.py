"""Distributions that adapt to a posterior, for samplers to draw from."""
