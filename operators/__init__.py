"""One thin operator for each stage. Importing this package first makes the process fit for Holoscan."""

import os

from muviseg import cuda_runtime

os.environ.setdefault("HOLOSCAN_LOG_LEVEL", "ERROR")  # it warns at length of a missing GPU
cuda_runtime.preload()
