"""A guard in the place of the transformers pipeline."""

import datasets
import numpy as np
import pandas
import polars
import pytest
import transformers

import onfold

PAIR = {"text": "the film was good", "text_pair": "what a dull story"}
TEXTS = ["what a lovely meal", "the hotel was awful"]


@pytest.fixture(scope="module")
def pipeline(model_folder):
    return transformers.pipeline("text-classification", str(model_folder), device="cpu")


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, dict):
        assert ours == {"label": theirs["label"], "score": pytest.approx(theirs["score"], abs=1e-4)}
    else:
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)


@pytest.mark.parametrize("inputs", [TEXTS[0], TEXTS[:1], TEXTS, PAIR, [PAIR, PAIR], [[list(PAIR.values())]]], ids=str)
@pytest.mark.parametrize("top_k", [{}, {"top_k": None}, {"top_k": 1}, {"top_k": 5}], ids=str)
@pytest.mark.parametrize("function", [None, "sigmoid", "none"])
def test_shapes_and_scores_match(plain, pipeline, inputs, top_k, function):
    options = top_k | {"function_to_apply": function, "batch_size": 2, "truncation": True}
    assert_same(plain(inputs, **options), pipeline(inputs, **options))


def test_a_pipeline_can_be_loaded(pipeline):
    assert_same(onfold.load(pipeline)(TEXTS), pipeline(TEXTS))


@pytest.mark.parametrize(
    "column",
    [
        pandas.Series(TEXTS, index=[7, 3]),
        polars.Series(TEXTS),
        datasets.Dataset.from_dict({"a": TEXTS})["a"],
        np.array(TEXTS),
    ],
    ids=["pandas", "polars", "datasets", "numpy"],
)
def test_columns_are_lists(guard, column):
    assert guard(column) == guard(TEXTS)


def test_a_whole_table_is_not_mistaken_for_its_header(guard):
    with pytest.raises(onfold.OnfoldError, match="text column"):
        guard(pandas.DataFrame({"text": TEXTS}))
