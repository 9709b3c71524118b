"""An nnU-Net results folder as a network, its plans and its model card."""
