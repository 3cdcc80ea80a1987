"""Drawing mergers from a population."""
