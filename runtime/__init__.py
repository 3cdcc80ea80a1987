"""Running things: errors, atomic output, format versions, progress and JAX settings."""
