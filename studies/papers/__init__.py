"""The analyses of published papers."""
