"""Reading events and injections as other programs write them."""
