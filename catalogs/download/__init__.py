"""Fetching the LVK's releases."""
