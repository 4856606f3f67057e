"""Wrappers that make any policy follow a changing world."""
