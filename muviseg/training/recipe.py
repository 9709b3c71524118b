"""How a source model is trained."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from muviseg.errors import UsageError

COMPACT_SIDE = 64
COMPACT_FEATURES, COMPACT_CONVOLUTIONS = (8, 24, 48, 80, 96), (1, 2, 2, 2, 2)
SMALLEST_MAP = 3  # voxels a side; on a map of 2, torch's bfloat16 weight gradients on a CPU are garbage


@dataclass(frozen=True)
class Recipe:
    """The defaults are the paper's."""

    epochs: int = 500
    steps_per_epoch: int = 250
    norm: Literal["batch", "instance"] = "batch"
    patch: Literal["isotropic", "planned"] | int = "isotropic"  # a number is the side of a cube
    hold_out: bool = True  # a fifth of the cases, to watch the training; the compact recipe trains on all
    compact: bool = False  # a small network and a schedule that suit minutes on a CPU
    swap_axes: bool = True  # the compact recipe's augmentation that teaches all three views
    spacing: float | None = None  # mm; None lets nnU-Net plan it
    seed: int = 0

    def __post_init__(self) -> None:
        if self.compact and self.patch == "planned":
            raise UsageError(
                "The compact network takes a cube, not the planned patch; give --patch a side, such as 48."
            )

    @property
    def fold(self) -> int | str:
        return 0 if self.hold_out and not self.compact else "all"

    def revise(self, configuration: dict[str, Any]) -> None:
        """Change the 3d_fullres configuration that nnU-Net planned."""
        network = configuration["architecture"]["arch_kwargs"]
        if self.norm == "batch":
            network["norm_op"] = "torch.nn.modules.batchnorm.BatchNorm3d"
        if self.compact:
            configuration.update(patch_size=[COMPACT_SIDE] * 3, batch_size=4, batch_dice=True)
            stages = 4 if isinstance(self.patch, int) and self.patch < SMALLEST_MAP * 2**4 else 5
            network.update(
                n_stages=stages,
                features_per_stage=list(COMPACT_FEATURES[:stages]),
                kernel_sizes=[[3] * 3] * stages,
                strides=[[1] * 3] + [[2] * 3] * (stages - 1),
                n_conv_per_stage=list(COMPACT_CONVOLUTIONS[:stages]),
                n_conv_per_stage_decoder=[1] * (stages - 1),
            )
        if self.patch != "planned":
            stride = math.lcm(*(math.prod(along) for along in zip(*network["strides"], strict=True)))
            configuration["patch_size"] = [self._side(math.prod(configuration["patch_size"]), stride)] * 3

    def _side(self, planned_voxels: int, stride: int) -> int:
        """As in the paper, the cube replaces the planned patch and the network stays as planned."""
        if not isinstance(self.patch, int):
            return max(2, round(planned_voxels ** (1 / 3) / stride)) * stride
        if self.patch < (least := SMALLEST_MAP * stride) or self.patch % stride:
            raise UsageError(
                f"The network cannot take a patch of {self.patch}; give a multiple of {stride} from {least} up."
            )
        return self.patch
