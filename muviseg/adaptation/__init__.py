"""Test-time adaptation: MuVi, and one file for each method that it is compared with. Tensors only."""
