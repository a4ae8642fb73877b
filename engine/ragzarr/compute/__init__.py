"""Parallel work."""
