"""Holoscan links against CUDA's runtime even without a GPU, and where it is installed, `import monai` imports it."""

import ctypes
import resource
from importlib.metadata import distributions

STACK_BYTES = 32 * 2**20  # Holoscan warns of less


def preload() -> None:
    """Load the copy from the nvidia-cuda-runtime wheel, which lies outside the linker's search path."""
    soft, hard = resource.getrlimit(resource.RLIMIT_STACK)
    if 0 <= soft < STACK_BYTES and not 0 <= hard < STACK_BYTES:  # unlimited is negative
        resource.setrlimit(resource.RLIMIT_STACK, (STACK_BYTES, hard))
    for wheel in distributions(name="nvidia-cuda-runtime"):
        for file in wheel.files or ():
            if file.name.startswith("libcudart.so"):
                ctypes.CDLL(str(file.locate()), ctypes.RTLD_GLOBAL)
