"""The public functions, one module for each command. Their signatures define its options."""
