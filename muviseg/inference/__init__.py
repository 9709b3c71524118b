"""Preprocessing, windows, views and the tuned forward pass. Tensors only."""
