"""The fast search: let the gradient shortlist swaps, score those exactly, and take several at once."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from onfold.attacks.requests import Estimate, Try
from onfold.attacks.searches import MIN_GAIN, best_admitted, by_deletion, greedy, open_sites
from onfold.attacks.space import Edits, Search, Space

Move = tuple[int, str]

_FIRST_WIDTH = 6
_LAST_WIDTH = 48
_PREFIXES = (2, 3, 5, 8, 13, 21, 34)


def gradient_ranked(space: Space) -> Search:
    moves = [(site, option) for site in open_sites(space) for option in space.options(site)]
    edits: Edits = {}
    # What each edit took off the margin when it was made.
    worth: dict[int, float] = {}
    failures: Counter[Move] = Counter()
    (margin,) = (yield Try([edits])).margins
    width = _FIRST_WIDTH
    while True:
        estimates = yield Estimate(edits, moves)
        if estimates is None:
            yield from greedy(by_deletion)(space)
            return
        # The estimate is rough, so a move that was scored and not taken goes behind the untried ones.
        order = np.lexsort((estimates, [failures[move] for move in moves]))
        waiting = [moves[index] for index in order if edits.get(moves[index][0]) != moves[index][1]]
        while True:
            shortlist = _shortlist(waiting, max(width, space.max_edits // 2))
            candidates = [_with(edits, [move], worth, space.max_edits) for move in shortlist]
            margins = (yield Try(candidates)).margins
            gains = dict(zip(shortlist, margin - margins, strict=True))
            helpful = _best_at_each_site(gains)
            sizes = sorted({min(size, len(helpful), space.max_edits - len(edits)) for size in _PREFIXES})
            combined = [_with(edits, helpful[:size], worth, space.max_edits) for size in sizes if size > 1]
            candidates += combined
            margins = np.concatenate([margins, (yield Try(combined)).margins])
            failures.update(move for move, gain in gains.items() if gain < max(MIN_GAIN, max(gains.values()) / 2))
            best = best_admitted(space, candidates, margins, margin)
            # Progress too slow ever to reach the goal counts as a stall.
            stalled = best is None or margin - margins[best] < abs(margin) / 10 + 0.01
            if stalled and (width >= _LAST_WIDTH or len(shortlist) == len(waiting)):
                return
            width *= 2 if stalled else 1
            if best is not None:
                break
            waiting = [move for move in waiting if move not in gains]
        for site, option in candidates[best].items():
            if edits.get(site) != option:
                worth[site] = gains[site, option] + (worth[site] if site in edits else 0)
        edits, margin = candidates[best], margins[best]


def _shortlist(moves: Sequence[Move], width: int) -> list[Move]:
    """The first moves, spread over the sites where there are enough."""
    chosen: list[Move] = []
    spare: list[Move] = []
    taken: Counter[int] = Counter()
    for move in moves:
        taken[move[0]] += 1
        (spare if taken[move[0]] > max(2, width // 4) else chosen).append(move)
        if len(chosen) == width:
            break
    return (chosen + spare)[:width]


def _best_at_each_site(gains: dict[Move, float]) -> list[Move]:
    best: dict[int, Move] = {}
    for move in sorted(gains, key=lambda move: -gains[move]):
        if gains[move] > MIN_GAIN:
            best.setdefault(move[0], move)
    return list(best.values())


def _with(edits: Edits, moves: Sequence[Move], worth: dict[int, float], limit: int) -> Edits:
    """Add moves. Past the limit, give up the earlier edit that was worth least."""
    merged = {**edits, **dict(moves)}
    if len(merged) > limit:
        del merged[min(edits, key=worth.__getitem__)]
    return merged
