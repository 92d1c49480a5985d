"""A toy language of reviews, and tiny models that read it."""

import random
import string

import torch
import transformers

from onfold.lexicon import wordnet

PRAISE = ["good", "wonderful", "excellent", "charming", "brilliant", "lovely"]
BLAME = ["bad", "awful", "dull", "boring", "terrible", "ugly"]
THINGS = ["film", "story", "meal", "hotel", "book", "song", "car", "garden"]
FRAMES = ["the {} was {}", "what a {1} {0}", "i found this {} quite {} today", "my friend says the new {} is {}"]

QUICK = {
    "tmd": {"epochs": 15, "codes": 4, "noise": 8, "k": 32},
    "mc2f": {"training_steps": 12, "components": 4, "hidden": 16, "flow_steps": 2},
    "subspace": {"training_steps": 10},
    "token-probe": {"probe_tokens": 3000},
    "word-model": {"steps": 80, "word_rate": 0.2, "masked_weight": 0},
    **{name: {"retrain_epochs": 1} for name in ("freelb", "ascc")},
    "dne": {"retrain_epochs": 4, "retrain_rate": 1e-3, "search_steps": 1, "votes": 8},
    "safer": {"retrain_epochs": 6, "retrain_rate": 2e-3, "perturbations": 3, "votes": 8},
    "augmentation": {"retrain_epochs": 1, "attacked_texts": 20},
    "adapters": {"adapter_tokens": 3000, "adapter_rank": 4, "masked_share": 0},
}
_SIZES = {
    "xlnet": {"d_model": 32, "n_layer": 2, "n_head": 2, "d_inner": 64},
    "distilbert": {"dim": 32, "n_layers": 2, "n_heads": 2, "hidden_dim": 64, "max_position_embeddings": 64},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 64},
}
_BERT_SIZE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}


def rows(count, seed=0):
    rng = random.Random(seed)
    made = []
    for number in range(count):
        words = PRAISE if number % 2 else BLAME
        clauses = [rng.choice(FRAMES).format(rng.choice(THINGS), rng.choice(words)) for _ in range(rng.randint(1, 2))]
        made.append({"text": " and ".join(clauses), "label": "positive" if number % 2 else "negative"})
    return made


def texts(count, seed=0):
    return [row["text"] for row in rows(count, seed)]


def tokenizer():
    words = [*PRAISE, *BLAME, *THINGS, "and", *(word for frame in FRAMES for word in frame.split() if word.isalpha())]
    synonyms = [other for word in PRAISE + BLAME for other in wordnet.all_synonyms(word) if other.isalpha()]
    characters = string.ascii_lowercase + string.digits
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *characters, *".,!?'-", *(f"##{c}" for c in characters)]
    vocabulary = dict.fromkeys([*pieces, *words, *synonyms])
    return transformers.BertTokenizer(vocab={piece: number for number, piece in enumerate(vocabulary)})


def config(family, **options):
    sizes = _SIZES.get(family, _BERT_SIZE | {"max_position_embeddings": 64})
    special = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    defaults = {"vocab_size": len(tokenizer()), "initializer_range": 0.3}
    return transformers.AutoConfig.for_model(family, **sizes | special | defaults | options)


def classifier(family="bert", **options):
    """A model with random weights, and its tokenizer."""
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_config(config(family, **options)).eval()
    reader = tokenizer()
    if family not in ("bert", "xlnet", "albert", "electra"):
        reader.model_input_names = ["input_ids", "attention_mask"]
    return model, reader
