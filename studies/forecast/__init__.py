"""When future catalogs will tell two hypotheses apart."""
