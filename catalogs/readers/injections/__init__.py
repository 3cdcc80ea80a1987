"""Reading found injections."""
