"""Prepares what goes into the MONAI Application Package. None of this code is in the image."""
