"""Files that carry a format version, and appear whole or not at all."""
