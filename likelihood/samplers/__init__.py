"""Each module here is a sampler: `--sampler NAME` calls its function `sample`."""
