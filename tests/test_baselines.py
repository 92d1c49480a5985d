"""ASCC, DNE, SAFER, FreeLB and augmentation each do what their paper says."""

import json
from collections import Counter
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest
import torch
import toy
from scipy.optimize import linprog

import onfold
from onfold.backbones.devices import seeded
from onfold.core.settings import FitSettings, TableSettings
from onfold.data.labels import attach_labels
from onfold.data.tables import read_rows
from onfold.defenses import hulls
from onfold.defenses.ascc import AsccSettings, worst_weights
from onfold.defenses.augmentation import Augmentation, AugmentationSettings
from onfold.defenses.dne import Dne, DneSettings
from onfold.defenses.freelb import FreeLb, FreeLbSettings, ascended
from onfold.defenses.safer import Safer, SaferSettings
from onfold.defenses.student import Student
from onfold.fitting.fit import gather

CHAIN = {"good": ["lovely", "charming"], "lovely": ["good", "wonderful"], "wonderful": ["brilliant"], "bad": ["awful"]}
ROWS = list(range(16))


def material_of(plain, lexicon=None):
    data = attach_labels(read_rows(toy.rows(200), TableSettings()), plain.task, TableSettings())
    return gather(plain.backbone, data, None, FitSettings(lexicon=lexicon))


@pytest.fixture(scope="module")
def student(plain):
    return Student(material_of(plain))


@pytest.fixture
def lexicon(tmp_path):
    (tmp_path / "table.json").write_text(json.dumps(CHAIN))
    return str(tmp_path / "table.json")


def test_asccs_weights_become_sparse_and_move_the_answer(student):
    table = hulls.corner_table(hulls.token_synonyms(student.material, 8), len(student.word_table), 8)
    batch = student.batch(ROWS)
    corners, clean = torch.column_stack([batch.ids, table[batch.ids]]), student.logits(batch).detach()
    with seeded(0):
        sparse, loose = (
            worst_weights(
                student, batch, corners, clean, AsccSettings(hull_rate=0.5, hull_steps=20, entropy_weight=alpha)
            )
            for alpha in (10, 0)
        )
    has_choice = (corners >= 0).sum(1) > 2
    assert sparse[has_choice].amax(1).mean() > max(0.95, loose[has_choice].amax(1).mean())
    assert (sparse[corners < 0] == 0).all()

    def loss(weights):
        moved = student.logits(
            batch, lambda states: hulls.move_within_hull(states, weights, corners, student.word_table)
        )
        return student.loss(moved, batch)

    assert loss(loose) > loss(hulls.hull_weights(torch.zeros(corners.shape), corners))


def test_dne_samples_inside_the_two_hop_hull_with_dirichlet_means(plain, lexicon):
    ids, table = plain.backbone.whole_words(), plain.backbone.model.get_input_embeddings().weight.detach()
    dne = Dne(DneSettings(), [], len(table))
    dne.training_material(material_of(plain, lexicon))
    corners = dne.corners(torch.full((4000,), ids["good"]), two_hops=True)
    weights = hulls.hull_weights(dne.draw_scores(corners, np.random.default_rng(0)), corners)
    points = hulls.move_within_hull(table[corners[:, 0]], weights, corners, table)

    def is_inside(point, words):
        vertices = table[[ids[word] for word in words]].double().numpy().T
        bounds = np.concatenate([point + 1e-5, 1e-5 - point])
        zeros = np.zeros(len(words))
        return linprog(zeros, np.vstack([vertices, -vertices]), bounds, [zeros + 1], [1]).success

    for point in points[:5].double().numpy():
        assert is_inside(point, ["good", "lovely", "charming", "wonderful"])
        assert not is_inside(point, ["good", "lovely", "charming"])
    assert weights.mean(0)[corners[0] >= 0].tolist() == pytest.approx([2 / 7, 2 / 7, 2 / 7, 1 / 7], abs=0.02)


def test_in_dne_a_confident_vote_outweighs_two_unsure_ones():
    votes = torch.tensor([[0.85, 0.15], [0.3, 0.7], [0.3, 0.7]])
    assert (votes.mean(0).argmax(), Dne(DneSettings(), [], 1).tally(votes).argmax()) == (1, 0)


@pytest.mark.parametrize(("limit", "size"), list(product([1, 2, 3], [2, 3, 5])))
def test_safers_bound_is_the_largest_shift_that_enumeration_finds(limit, size):
    safer, words = Safer(SaferSettings(perturbations=size), [], CHAIN), ["good", "film", "lovely", "good"]

    def distribution(text):
        copies = list(product(*map(safer.perturbations, text)))
        return Counter(dict.fromkeys(copies, 1 / len(copies)))

    shifts = [0]
    for sites in (sites for count in range(1, limit + 1) for sites in combinations(range(4), count)):
        for swaps in product(*(CHAIN.get(words[site], []) for site in sites)):
            attacked = [dict(zip(sites, swaps, strict=True)).get(site, word) for site, word in enumerate(words)]
            # What the worst classifier loses: the mass that the attack takes away.
            shifts.append((distribution(words) - distribution(attacked)).total())
    assert safer.reach(" ".join(words), limit) == pytest.approx(max(shifts))


def test_safer_certifies_only_where_synonyms_share_their_draws(plain):
    shared = {word: [other for other in toy.PRAISE if other != word] for word in toy.PRAISE} | {"bad": ["awful"]}
    safer = Safer(SaferSettings(certifying_votes=200, perturbations=6), [], shared)
    assert safer.certified_label("the film was good", plain.backbone) == plain.labels.index("positive")
    assert safer.certified_label("the film was bad", plain.backbone) is None


@pytest.mark.parametrize("defense", ["dne", "safer"])
def test_fresh_votes_are_random_and_are_also_attacked_without_the_vote(plain, defense):
    settings = {"fresh_votes": True, "votes": 2, "retrain_epochs": 0.2}
    guard = onfold.fit(plain, toy.rows(100), defense=defense, settings=settings)
    assert not np.array_equal(guard.logits(toy.texts(8)), guard.logits(toy.texts(8)))
    audit = onfold.audit(guard, toy.rows(2), attack="fast")
    assert "unsmoothed" in {step["mode"] for step in audit["attacks"]}


def test_freelb_stays_in_its_ball_and_freelb_plus_plus_leaves_it(student):
    batch = student.batch(ROWS)
    shifts = {}
    for max_norm in (0.25, 0):
        shift, settings = torch.zeros(len(batch.ids), 32), FreeLbSettings(max_norm=max_norm)
        for _ in range(5):
            shift = ascended(shift, torch.ones_like(shift), batch, settings)
        shifts[max_norm] = [float(text.norm()) for text in shift.split(batch.lengths)]
    assert shifts == {0.25: pytest.approx([0.25] * 16, rel=1e-4), 0: pytest.approx([0.5] * 16, rel=1e-4)}


def test_freelb_climbs_the_loss_and_learns_from_every_step(student, monkeypatch):
    losses, shares, loss_of = [], [], student.loss

    def watched(logits, batch):
        losses.append(loss_of(logits, batch))
        losses[-1].register_hook(shares.append)
        return losses[-1]

    monkeypatch.setattr(student, "loss", watched)
    FreeLb(replace(FreeLbSettings(), ascent_steps=4), []).learn(student, ROWS)
    assert losses == sorted(losses)
    assert losses[-1] > losses[0]
    assert shares == [0.25] * 4


def test_augmentation_adds_texts_that_fool_the_model_under_their_true_labels(plain):
    material = material_of(plain)
    grown = Augmentation(AugmentationSettings(attacked_texts=10), []).training_material(material)
    added = grown.train.take(range(len(material.texts), len(grown.texts)))
    assert grown.texts[: len(material.texts)] == material.texts
    assert added.texts
    assert not plain.task.correct(plain.logits(added.texts), added.truth).any()
