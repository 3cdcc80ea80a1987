"""Writing other programs' formats."""
