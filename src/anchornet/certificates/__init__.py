"""Bounds, each labelled as proved or estimated."""
