"""Components, priors and the numerics that every model shares."""
