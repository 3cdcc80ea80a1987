"""Whole mock catalogs and their injections."""
