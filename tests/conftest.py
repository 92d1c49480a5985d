"""Tiny models and a toy language, so that tests need no network."""

import pytest
import torch
import toy
import transformers
from hypothesis import settings

import onfold

settings.register_profile("quick", max_examples=100, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
# Tiny products are slower on several threads.
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def base_folder(tmp_path_factory):
    """An untrained masked language model."""
    folder = tmp_path_factory.mktemp("base")
    torch.manual_seed(0)
    transformers.BertForMaskedLM(toy.config("bert", initializer_range=0.05)).save_pretrained(folder)
    toy.tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def model_folder(base_folder, tmp_path_factory):
    """A classifier that has learned the toy language's sentiment."""
    folder = tmp_path_factory.mktemp("model") / "model"
    onfold.train(base_folder, toy.rows(600), out=folder, epochs=5, learning_rate=3e-3, device="cpu")
    return folder


@pytest.fixture(scope="session")
def plain(model_folder):
    return onfold.load(model_folder, device="cpu")


@pytest.fixture(scope="session")
def guard(plain):
    return onfold.fit(plain, toy.rows(300, seed=1), defense="tmd", settings=toy.QUICK["tmd"])


@pytest.fixture(scope="session")
def helpers(base_folder):
    """Audit options that replace the hub's helper models."""
    return {"masked_lm": str(base_folder), "similarity_model": str(base_folder)}
