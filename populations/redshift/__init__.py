"""Rate laws and cosmology."""
