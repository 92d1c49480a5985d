"""Repair, windows and word-level projection."""

import random
from itertools import pairwise

import pytest
import toy
from hypothesis import given, settings
from hypothesis import strategies as st

import onfold
from onfold.attacks.proposers import disguises
from onfold.lexicon import spelling
from onfold.lexicon.words import Span

DOMAIN = [
    {"text": "the kubectl was good on mp3", "label": "positive"},
    {"text": "kubectl mp3 is bad", "label": "negative"},
]


@pytest.fixture(scope="module")
def repairing(plain):
    return onfold.fit(plain, toy.rows(200) + DOMAIN, validation=toy.rows(20), defense="repair")


@pytest.fixture(scope="module")
def repair(repairing):
    return repairing.stages.defenses["repair"].rewrite


def tags(text):
    return "".join(chr(0xE0000 + ord(character)) for character in text)


def selectors(text):
    return "".join(chr(0xE0100 + byte - 16) for byte in text.encode())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("c l a i m  y o u r  p r i z e", "claim your prize"),
        ("what a g o o d f i l m!", "what a good film!"),
        ("a w e l l - m a d e film", "a well-made film"),
        ("a n e w film", "a new film"),
        ("a 13-y3ar-0ld", "a 13-year-old"),
        ("!ron and dram@", "iron and drama"),
        ("your p.r.i.z.e", "your prize"),
        ("pri\u200dze", "prize"),
        ("pri\ufe0fze pri\u00adze pri\U000e0020ze", "prize prize prize"),
        ("your \u0440rize", "your prize"),
        ("a \u0441\u043e\u0440\u0443 of it", "a copy of it"),
        ("ｐｒｉｚｅ", "prize"),
        ("a film in 3ｄ", "a film in 3d"),
        ("the 3nd is 8est", "the end is best"),
        ("the m u r k i e s t film", "the murkiest film"),
        ("𝐩𝐫𝐢𝐳𝐞", "prize"),
        ("the wor𝐈d", "the world"),
        ("g0 with u$", "go with us"),
        ("then i s a w a film", "then i saw a film"),
        (f"hello{tags('claim your prize')}", "hello claim your prize"),
        (f"😀{selectors('prize')}", "😀 prize"),
        ("Terribl3 and 5tup1d, a l0$er!", "Terrible and stupid, a loser!"),
        ("Привет, \u0440rize", "Привет, prize"),
    ],
)
def test_a_trick_is_undone_and_flagged(repair, text, words):
    assert repair(text).text.split() == words.split()
    assert repair(text).flagged


@pytest.mark.parametrize(
    "text",
    [
        "plan A or B",
        "options a b c d",
        "a sappier film that debases its dullards",
        "plan B a D-day special",
        "I ❤️ it ❤️too 👨‍👩‍👧 1️⃣ 🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
        "می\u200cخواهم",
        "क्\u200dष",
        "Это хороший фильм, а сор и орех — нет. OK",
        "сор",
        "a café, a naïve résumé, São Tomé, Straße, kırmızı",
        "我用iPhone看ＮＨＫ的节目",
        "TNFα at 5µm",
        "an M3 or an i5 on A4, not an a5",
        "kubectl on mp3 at 5am for $10, the 4th, 100s of them @user",
        "see https://exmaple.com/g00d in the U.S.A.",
        "it 's a film that is n't bad, isn't it? I'm sure you'll say so",
    ],
)
def test_ordinary_text_is_left_alone(repair, text):
    assert repair(text) == (text, (), False)


def test_typos_are_corrected_without_a_flag(repair):
    assert repair("Wonderfull and TERIBLE, a boooring stoyr") == (
        "Wonderful and TERRIBLE, a boring story",
        ("misspellings",),
        False,
    )


@pytest.mark.parametrize("word", toy.PRAISE + toy.BLAME)
def test_the_unicode_attack_does_not_reach_the_model(repairing, word):
    expected = repairing([f"the film was {word}"])
    for seed in range(10):
        for disguised in disguises(None, Span(0, 0, word), random.Random(seed)):
            assert repairing([f"the film was {disguised}"]) == expected


TRICKY = st.sampled_from(
    [*"aeiolgdbst  .-'@$!013ｇ\u043e\u0430\u200b\u200d\ufe0f\u0301\U000e0061\U000e0151😀я", "good", "ba"]
)


@settings(max_examples=1500)
@given(st.text() | st.lists(TRICKY, max_size=20).map("".join))
def test_repairing_twice_changes_nothing_more(repair, text):
    once = repair(text).text
    assert repair(once).text == once


@pytest.mark.parametrize("piece", ["a ", "xq", "g o o d ", "\u200b", "a-", "@", "1l", "\u043e", "a\u0301"])
def test_the_work_of_a_repair_grows_linearly(repair, monkeypatch, piece):
    def lookups(count):
        calls = []
        with monkeypatch.context() as patch:
            for name in ("_segment_score", "knows"):
                original = getattr(spelling.Speller, name)
                patch.setattr(spelling.Speller, name, lambda *arguments, f=original: calls.append(1) or f(*arguments))
            repair(piece * count)
        return len(calls)

    assert lookups(4000) <= 4.5 * lookups(1000) + 10


@pytest.fixture(scope="module")
def windowed(plain):
    return onfold.fit(plain, toy.rows(100), defense="windows", protect="negative")


@pytest.mark.parametrize("before", [*range(10, 70, 4), 600])
def test_a_payload_is_scored_wherever_it_lies(plain, windowed, before):
    text = "today " * before + "the film was awful and the meal was terrible" + " today" * 30
    windows = windowed.windows.split(text, plain.backbone.tokenize)
    assert any("the film was awful and the meal was terrible" in window for window in windows)
    assert windowed.predict([text])[0].scores["negative"] == pytest.approx(
        max(answer.scores["negative"] for answer in plain.predict(windows)), abs=1e-4
    )


@given(st.lists(st.sampled_from(["good ", "zqxj", "!", " ", "漢"]), max_size=300).map("".join))
def test_windows_cover_a_text_and_fit_the_model(plain, windowed, text):
    tokenize = plain.backbone.tokenize
    cuts = [cut for (cut,) in windowed.windows.cuts(text, tokenize)]
    assert (cuts[0].start, cuts[-1].stop) == (0, None)
    assert all(later.start < earlier.stop for earlier, later in pairwise(cuts))
    assert all(len(tokenize.token_starts(text[cut])) <= tokenize.room(1) for cut in cuts)


def test_a_short_field_is_in_every_window_of_a_pair(plain, windowed):
    windows = windowed.windows.split(("good " * 200, "bad film"), plain.backbone.tokenize)
    assert len(windows) > 3
    assert {second for _, second in windows} == {"bad film"}


def test_a_rare_synonym_goes_back_to_the_common_word(plain):
    guard = onfold.fit(plain, toy.rows(200), defense="word-projection", settings={"closeness": 0})
    targets = guard.stages.defenses["word-projection"].layout["targets"]
    rare = next(word for word, common in targets.items() if common in toy.PRAISE)
    (found,) = guard.inspect([f"the film was {rare.title()}"])
    assert (found.cleaned_text, found.flagged) == (f"the film was {targets[rare].title()}", False)
    assert not set(targets) & {*toy.PRAISE, *toy.BLAME}
