"""The MONAI Deploy application."""

import operators  # noqa: F401  # readies the process, before anything here imports Holoscan
