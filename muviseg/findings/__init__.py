"""Breasts, lesions and their measurements."""
