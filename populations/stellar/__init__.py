"""Black holes from progenitor stars and a remnant map."""
