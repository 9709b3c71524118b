"""`muviseg batch`: every study under a folder, through the stages of `muviseg run`. Only workers import torch."""
