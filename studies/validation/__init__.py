"""Tests of models, detectors and both routes on mock catalogs."""
