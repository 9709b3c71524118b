"""Sliding a model's networks over a prepared image."""

import copy
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool3d, interpolate

from muviseg.inference.ensemble import Ensemble
from muviseg.inference.runtime import Runtime, State
from muviseg.inference.views import MAIN, View
from muviseg.inference.windows import Index, Windows

DOUBT = 0.05  # a voxel with at least this probability of foreground deserves a closer look
LEAST_SHARE = 0.1  # a window with less say than this in every such voxel is not worth its passes
CERTAIN = 20.0  # the background logit given to air

Mirrorings = Literal["one", "half", "all"]  # of those that the model was trained with, for each window


def foreground(logits: Tensor) -> Tensor:
    """The log-odds of any foreground label against background."""
    return (logits[1] if len(logits) == 2 else logits[1:].logsumexp(dim=0)) - logits[0]


def in_doubt(logits: Tensor) -> Tensor:
    return foreground(logits) > math.log(DOUBT / (1 - DOUBT))


def background(classes: int, like: Tensor) -> Tensor:
    """Logits that rule out every label, for any number of voxels."""
    return like.new_tensor([CERTAIN] + [0] * (classes - 1)).view(-1, 1, 1, 1)


def not_air(image: Tensor) -> Tensor:
    """Where a group of eight voxels, in any channel, comes halfway from the darkest to the mean."""
    coarse = avg_pool3d(image, [min(2, side) for side in image.shape[1:]], ceil_mode=True)
    tissue = torch.stack([channel >= (channel.min() + channel.mean()) / 2 for channel in coarse]).byte().amax(dim=0)
    return interpolate(tissue[None, None], image.shape[1:])[0, 0].bool()


class Predictor:
    """Images (channel, D, H, W) to logits (class, D, H, W), averaged over folds. `exact` turns every shortcut off."""

    def __init__(self, ensemble: Ensemble, runtime: Runtime, exact: bool = False) -> None:
        self.ensemble, self.runtime, self.exact = ensemble, runtime, exact
        self.advance: Callable[[int], None] = lambda passes: None
        self._networks = [runtime.frozen(network) for network in ensemble.networks]
        axes = [axis - 3 for axis in ensemble.mirror_axes]
        counts = sorted(range(len(axes) + 1), key=lambda count: count % 2)  # so that every other one is balanced too
        flips = [each for count in counts for each in itertools.combinations(axes, count)]
        # Each is followed by its opposite, which tends to err the other way.
        pairs = ((each, tuple(axis for axis in axes if axis not in each)) for each in flips)
        self._mirrorings = list(dict.fromkeys(itertools.chain(*pairs)))

    def with_states(self, states: Sequence[State] | None) -> "Predictor":
        """The same predictor with adapted parameters, one state a fold."""
        twin = copy.copy(self)
        if states:
            twin._networks = [self.runtime.frozen(*pair) for pair in zip(self.ensemble.networks, states, strict=True)]
        return twin

    def first_fold(self) -> "Predictor":
        twin = copy.copy(self)
        twin.ensemble, twin._networks = replace(self.ensemble, networks=self.ensemble.networks[:1]), self._networks[:1]
        return twin

    def reporting(self, advance: Callable[[int], None]) -> "Predictor":
        """The same predictor, telling `advance` of the network passes that it makes."""
        twin = copy.copy(self)
        twin.advance = advance
        return twin

    def scout(self, image: Tensor, view: View = MAIN, prior: Tensor | None = None) -> Tensor:
        """A first look, at one pass a window; with a `prior`, only where that is in doubt."""
        return self._slide(image, view, prior, "one")

    def predict(
        self, image: Tensor, view: View = MAIN, prior: Tensor | None = None, mirrorings: Mirrorings = "half"
    ) -> Tensor:
        """Spends the mirrorings where `prior` (by default a scout) finds a lesion or is in doubt."""
        if prior is None and not self.exact:
            prior = self.scout(image, view)
        return self._slide(image, view, prior, mirrorings)

    @property
    def turns(self) -> int:
        """How many passes nnU-Net makes in each window."""
        return len(self._networks) * len(self._mirrorings)

    def take_turn(self, window: Tensor, turn: int, start: int) -> Tensor:
        """One of those passes, counted from the fold and the pair of mirrorings at `start`.

        Folds and mirrorings both average a network's noise away, so each turn changes both.
        """
        folds, mirrorings = self._networks, self._mirrorings
        fold = folds[(start + turn + turn // math.lcm(len(folds), len(mirrorings))) % len(folds)]
        return self._pass(fold, window, mirrorings[(2 * start + turn) % len(mirrorings)])

    @torch.no_grad()
    def _slide(self, image: Tensor, view: View, prior: Tensor | None, wanted: Mirrorings) -> Tensor:
        windows = Windows(view.of(image).shape[1:], self.ensemble.patch)
        if self.exact and self.ensemble.inferer:
            return view.back(self.ensemble.inferer(view.of(image)[None], self._for_inferer)[0])
        image = windows.padded(view.of(image).contiguous())
        if self.exact:
            chosen = windows.all()
        elif prior is None:
            tissue = not_air(image)
            chosen = [index for index in windows.all() if tissue[windows.box(index)].any()]
        else:
            chosen = windows.deciding(windows.padded(view.of(in_doubt(prior))), LEAST_SHARE)

        total, covered = image.new_zeros(self.ensemble.classes, *windows.shape), image.new_zeros(windows.shape)
        for index in chosen:
            box, share = windows.box(index), windows.share(index, image.device)
            turns = itertools.product(self._networks, self._mirrorings_of(index, wanted))
            total[:, *box].addcmul_(mean(self._pass(fold, image[:, *box], flips) for fold, flips in turns), share)
            covered[box] += share
        logits, covered = view.back(total[:, *windows.unpadded]), view.back(covered[windows.unpadded])
        if len(chosen) == len(windows.all()):
            return logits
        if prior is None:
            prior = background(len(logits), image)
        # Where the skipped windows had most of the say, the others saw the voxel only at their edges.
        return torch.where(covered > 0.5, logits.div_(covered), prior)

    def _for_inferer(self, window: Tensor) -> Tensor:
        """A bundle has one network and no mirroring, and its inferer gives one window at a time."""
        return self._pass(self._networks[0], window.squeeze(0), ())[None]

    def _mirrorings_of(self, index: Index, wanted: Mirrorings) -> list[tuple[int, ...]]:
        """Neighbouring windows take different ones, so that their blend supplies those that each leaves out."""
        if self.exact or wanted == "all":
            return self._mirrorings
        own = tuple(axis - 3 for axis in self.ensemble.mirror_axes if index[axis] % 2)
        return [own] if wanted == "one" else [flips for flips in self._mirrorings if len(flips) % 2 == len(own) % 2]

    def _pass(self, network: nn.Module, window: Tensor, flips: tuple[int, ...]) -> Tensor:
        """One window at a time, as nnU-Net does: a GPU picks its kernels, and so its rounding, by the batch's size."""
        with self.runtime.repeatable():
            logits = network(window.flip(flips).contiguous()[None].to(self.runtime.dtype))[0]
        self.advance(1)
        return logits.to(torch.float32, memory_format=torch.contiguous_format).flip(flips)


def mean(passes: Iterator[Tensor]) -> Tensor:
    total, count = next(passes), 1
    for logits in passes:
        total, count = total.add_(logits), count + 1
    return total.div_(count) if count > 1 else total
