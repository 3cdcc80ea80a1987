"""Neural posterior estimation, trained on the simulator alone."""
