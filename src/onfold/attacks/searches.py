"""Searches that need only scores."""

import random
from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from onfold.attacks.requests import Try
from onfold.attacks.space import Edits, Search, Space

# Gives each site an importance, from the space and the original's margin.
Ranking = Callable[[Space, list[int], float], Generator[Try, Any, np.ndarray]]

# Smaller gains are rounding noise, which depends on the batch.
MIN_GAIN = 1e-4
_BEAM_WIDTH = 4
_BEAM_MOVES = 20
_RANDOM_STARTS = 48


def open_sites(space: Space) -> list[int]:
    return [site for site in range(len(space.sites)) if space.options(site)]


def best_admitted(space: Space, candidates: Sequence[Edits], margins: np.ndarray, to_beat: float) -> int | None:
    better = [index for index in np.argsort(margins, kind="stable") if margins[index] < to_beat - MIN_GAIN]
    first = space.first_admitted([candidates[index] for index in better])
    return None if first is None else int(better[first])


def by_deletion(space: Space, sites: list[int], margin: float) -> Generator[Try, Any, np.ndarray]:
    return margin - (yield Try([{site: ""} for site in sites], probe=True)).margins


def by_unknown(space: Space, sites: list[int], margin: float) -> Generator[Try, Any, np.ndarray]:
    return margin - (yield Try([{site: "[UNK]"} for site in sites], probe=True)).margins


def by_weighted_saliency(space: Space, sites: list[int], margin: float) -> Generator[Try, Any, np.ndarray]:
    """PWWS: the softmax of each word's saliency, times the effect of its best swap."""
    saliency = expit((yield from by_unknown(space, sites, margin)) - margin)
    swaps = [{site: option} for site in sites for option in space.options(site)]
    starts = np.cumsum([0, *(len(space.options(site)) for site in sites[:-1])])
    return softmax(saliency) * (margin - np.minimum.reduceat((yield Try(swaps)).margins, starts))


def greedy(ranking: Ranking, lazy: bool = False) -> Callable[[Space], Search]:
    """Visit words in order of importance and keep each one's best replacement, if it helps.

    A `lazy` search proposes replacements only for the words that it gets to.
    """

    def search(space: Space) -> Search:
        edits: Edits = {}
        (margin,) = (yield Try([edits])).margins
        sites = list(range(len(space.sites))) if lazy else open_sites(space)
        importance = yield from ranking(space, sites, margin)
        for site in (sites[index] for index in np.argsort(-importance, kind="stable")):
            candidates = [{**edits, site: option} for option in space.options(site)]
            margins = (yield Try(candidates)).margins
            if (best := best_admitted(space, candidates, margins, margin)) is not None:
                edits, margin = candidates[best], margins[best]
            if len(edits) == space.max_edits:
                return

    return search


def beam(space: Space) -> Search:
    """Score every single swap, then search combinations of the best ones, several at a time."""
    moves = [(site, option) for site in open_sites(space) for option in space.options(site)]
    margins = (yield Try([dict([move]) for move in moves])).margins
    shortlist: list[tuple[int, str]] = []
    for site, option in (moves[index] for index in np.argsort(margins, kind="stable")):
        if len(shortlist) < _BEAM_MOVES and sum(site == taken for taken, _ in shortlist) < 2:
            shortlist.append((site, option))
    kept: list[Edits] = [{}]
    for _ in range(space.max_edits):
        grown = (tuple(sorted([*edits.items(), move])) for edits in kept for move in shortlist if move[0] not in edits)
        candidates: list[Edits] = list(map(dict, dict.fromkeys(grown)))
        margins = (yield Try(candidates)).margins.copy()
        kept = []
        while len(kept) < _BEAM_WIDTH and (best := best_admitted(space, candidates, margins, np.inf)) is not None:
            kept.append(candidates[best])
            margins[best] = np.inf


def hard_label(space: Space) -> Search:
    """Uses answers only: swap many words at random until the goal is reached, then undo what is not needed."""
    rng, sites = random.Random(space.seed), open_sites(space)

    def draw(count: int) -> Edits:
        return {site: rng.choice(space.options(site)) for site in rng.sample(sites, min(count, len(sites)))}

    starts = [draw(count) for count in (space.max_edits, len(sites)) for _ in range(_RANDOM_STARTS // 2)]
    reached = (yield Try(starts)).reached
    for edits in [edits for edits, hit in zip(starts, reached, strict=True) if hit][:2]:
        while len(edits) > 1:
            fewer = [{site: new for site, new in edits.items() if site != undone} for undone in edits]
            reached = (yield Try(fewer)).reached
            if not reached.any():
                # Another word at one place may do the work of two.
                fewer = [{**rest, (site := rng.choice(list(rest))): rng.choice(space.options(site))} for rest in fewer]
                reached = (yield Try(fewer)).reached
            if not reached.any():
                break
            edits = fewer[rng.choice(list(np.flatnonzero(reached)))]


def insertion(space: Space) -> Search:
    """Try each word once, then place the most harmful ones where they do the most."""
    edits: Edits = {}
    (margin,) = (yield Try([edits])).margins
    margins = (yield Try([{0: word} for word in space.options(0)])).margins
    harmful = np.argsort(margins, kind="stable")[:3]
    while len(edits) < space.max_edits:
        free = {space.sites[site].start: site for site in reversed(range(len(space.sites))) if site not in edits}
        candidates = [{**edits, site: space.options(site)[word]} for site in free.values() for word in harmful]
        margins = (yield Try(candidates)).margins
        if (best := best_admitted(space, candidates, margins, margin)) is None:
            return
        edits, margin = candidates[best], margins[best]
