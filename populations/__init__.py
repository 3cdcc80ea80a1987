"""What the universe makes: parameters, priors, masses, spins, redshifts and cosmology."""
