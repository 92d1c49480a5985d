"""Build the shipped synonym table from WordNet 3.0's database files (Debian: wordnet-base).

Usage: python scripts/build_wordnet.py /usr/share/wordnet
"""

import gzip
import json
import re
import sys
from collections import defaultdict
from pathlib import Path

PARTS = {"noun": "n", "verb": "v", "adj": "a", "adv": "r"}
TABLE = Path(__file__).parents[1] / "src/onfold/lexicon/wordnet.json.gz"


def read_synsets(folder):
    """{(part, offset): (words, pointers)}, in the format of wndb(5)."""
    synsets = {}
    for name, part in PARTS.items():
        for line in (folder / f"data.{name}").read_text().splitlines():
            if line.startswith(" "):
                continue
            cells = line.split()
            end = 4 + 2 * int(cells[3], 16)
            words = [re.sub(r"\(\w+\)$", "", word) for word in cells[4:end:2]]
            pointers = [cells[at : at + 4] for at in range(end + 1, end + 1 + 4 * int(cells[end]), 4)]
            synsets[part, cells[0]] = (words, [(kind, (pos.replace("s", "a"), to)) for kind, to, pos, _ in pointers])
    return synsets


def single(words):
    return [word for word in words if "_" not in word]


def cluster(synsets, key):
    """A synset with the adjectives that WordNet calls similar to it."""
    keys = [key, *(target for kind, target in synsets[key][1] if kind == "&")]
    return " ".join(sorted({word.lower() for member in keys for word in single(synsets[member][0])}))


def main(folder):
    synsets = read_synsets(folder)
    groups = defaultdict(set)
    for (part, _), (words, _) in synsets.items():
        if single(words):
            groups[part].add(" ".join(single(words)))
    opposed = {(key, target) for key, (_, links) in synsets.items() for kind, target in links if kind == "!"}
    exceptions = {
        part: {
            line.split()[0]: line.split()[1:]
            for line in (folder / f"{name}.exc").read_text().splitlines()
            if "_" not in line
        }
        for name, part in PARTS.items()
    }
    table = {
        "synsets": {part: sorted(members) for part, members in groups.items()},
        "opposites": sorted({tuple(sorted(cluster(synsets, key) for key in pair)) for pair in opposed}),
        "exceptions": exceptions,
    }
    TABLE.write_bytes(gzip.compress(json.dumps(table, separators=(",", ":")).encode(), mtime=0))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
