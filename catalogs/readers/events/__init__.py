"""Reading posterior samples."""
