"""Training source models with nnunetv2."""
