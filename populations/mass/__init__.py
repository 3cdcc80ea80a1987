"""Mass laws. A module here adds built-in models by listing them in `MODELS`."""
