"""Forward draws: progenitors, remnants, pairs, detection, measurement and mock catalogs."""
