"""The exact hierarchical likelihood, its samplers, the evidence and the rate."""
