"""Densities that are learned from tables of mergers, or from a simulator."""
