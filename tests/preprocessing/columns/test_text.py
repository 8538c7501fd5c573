"""Free text, as TF-IDF or as pretrained embeddings."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import gnnrun
from gnnrun.errors import UserError
from gnnrun.preprocessing.columns import (
    ColumnOptions,
    dump_encoders,
    text,
    text_embedding,
    transform_columns,
)
from gnnrun.storage.features import SparseRows
from tests.preprocessing.columns.support import (
    fit_encoders,
    fit_transform,
    get_roles,
    make_table,
    transform_dense,
)

ENGLISH = [
    ["striker", "goal", "referee", "keeper", "match", "pitch", "league", "corner"],
    ["flour", "oven", "butter", "dough", "sugar", "whisk", "yeast", "crust"],
]
CHINESE = [
    ["足球", "比赛", "进球", "裁判", "球队", "冠军", "前锋", "教练"],
    ["面粉", "烤箱", "黄油", "蛋糕", "鸡蛋", "奶油", "甜点", "酵母"],
]


def make_texts(topics, space=" ", count=60):
    """Return texts that alternate between the two topics."""
    rng = np.random.default_rng(0)
    return [space.join(rng.choice(topics[i % 2], 5)) for i in range(count)]


def predict_topics(trained, new):
    return (new @ np.stack([trained[0::2].mean(0), trained[1::2].mean(0)]).T).argmax(1).tolist()


@pytest.mark.parametrize(
    ("values", "new"),
    [
        (make_texts(ENGLISH), ["What a GOAL!", "Add the sugar.", "league", "ＯＶＥＮ"]),
        (make_texts(CHINESE, ""), ["今天的足球很精彩", "我想买蛋糕", "裁判", "黄油"]),
    ],
)
def test_new_texts_are_nearest_to_their_topic(values, new):
    table = make_table(note=values)
    encoders = fit_encoders(table)
    assert get_roles(encoders) == {"note": "text"}
    assert predict_topics(
        transform_dense(table, encoders), transform_dense(make_table(note=new), encoders)
    ) == [0, 1, 0, 1]


def test_char_ngrams_cover_unseen_words():
    values = [
        f"{value} {['kicking', 'baking'][i % 2]}{i}" for i, value in enumerate(make_texts(ENGLISH))
    ]
    table = make_table(note=values)
    new = transform_dense(make_table(note=["kicked", "bakings"]), fit_encoders(table))
    assert predict_topics(fit_transform(table), new) == [0, 1]


def test_vocabulary_is_bounded_and_features_stay_sparse(monkeypatch):
    for limit in ("MAX_WORDS", "MAX_BIGRAMS", "MAX_CHAR_NGRAMS"):
        monkeypatch.setattr(text, limit, 100)
    words = np.random.default_rng(0).integers(400, size=(300, 6))
    table = make_table(note=[" ".join(f"word{k}" for k in row) for row in words], age=range(300))
    encoders = fit_encoders(table)
    assert 200 < encoders[0].width <= 300
    assert isinstance(transform_columns(table, encoders, ColumnOptions()), SparseRows)


def test_empty_and_unknown_texts_are_zeros(diagnostics):
    encoders, new = (
        fit_encoders(make_table(note=make_texts(ENGLISH))),
        make_table(note=["", "N/A", "zzz"]),
    )
    assert not transform_dense(new, encoders).any()
    assert list(map(str, diagnostics)) == ["Texts with no known word count as empty in: note (1)."]


def test_vocabulary_omits_single_documents_and_ignores_row_order():
    values = [*make_texts(ENGLISH), *["my password is swordfish"] * 2]
    encoders = fit_encoders(make_table(note=values))
    assert "swor" not in json.dumps(dump_encoders(encoders))
    assert encoders == fit_encoders(make_table(note=values[::-1]))


@pytest.fixture
def model():
    """Save a tiny rng model in ./tiny, and return the function that saves it for a seed."""
    pytest.importorskip("sentence_transformers")
    import transformers

    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *ENGLISH[0], *ENGLISH[1]]
    token_ids = {word: number for number, word in enumerate(vocabulary)}
    transformers.BertTokenizer(vocab=token_ids).save_pretrained("tiny")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=len(vocabulary), num_hidden_layers=1, **sizes)

    def save_model(seed):
        transformers.set_seed(seed)
        transformers.BertModel(config).save_pretrained("tiny")
        text_embedding._load_model.cache_clear()

    save_model(0)
    return save_model


def test_text_model_embeds_each_distinct_text_once(model, capsys, monkeypatch):
    values = make_texts(ENGLISH)
    table = make_table(note=[*values, values[0], ""])
    encoders = fit_encoders(table, text_model="tiny")
    assert "Embedding 60 texts" in capsys.readouterr().err
    assert (encoders[0].width, encoders[0].model) == (8, str(Path("tiny").resolve()))
    vectors = text_embedding._load_model(encoders[0].model, "cpu").encode(values)

    monkeypatch.setattr(
        text_embedding, "_load_model", None
    )  # all that follows comes from the cache
    x = transform_dense(table, encoders)
    assert x[:60] == pytest.approx((vectors - vectors.mean(0)) * encoders[0].scale, abs=1e-3)
    assert x[60].tolist() == x[0].tolist()
    assert not x[61].any()
    (cache,) = Path("data/texts").iterdir()
    assert b"striker" not in cache.read_bytes()
    assert "striker" not in json.dumps(dump_encoders(encoders))


def test_changed_text_model_raises(model):
    encoders = fit_encoders(make_table(note=make_texts(ENGLISH)), text_model="tiny")
    model(seed=1)
    with pytest.raises(UserError, match="has changed since"):
        transform_dense(make_table(note=["goal"]), encoders)


@pytest.mark.parametrize("file_name", ["modules.json", "config.json"])
def test_code_in_the_model_directory_is_not_run(model, file_name):
    Path("tiny/custom.py").write_text("open('ran', 'w')\nclass Model: ...")
    content = {
        "modules.json": [{"idx": 0, "name": "0", "path": "", "type": "custom.Model"}],
        "config.json": {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Model"}},
    }
    Path("tiny", file_name).write_text(json.dumps(content[file_name]))
    with pytest.raises(UserError, match="can't load"):
        fit_encoders(make_table(note=make_texts(ENGLISH)), text_model="tiny")
    assert not Path("ran").exists()


def test_missing_dependency_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(UserError, match="pip install sentence-transformers"):
        fit_encoders(make_table(note=make_texts(ENGLISH)), text_model="any")


def test_text_model_without_safetensors_requests_no_conversion(monkeypatch):
    pytest.importorskip("sentence_transformers")
    import sentence_transformers
    from transformers import modeling_utils

    # The Hub is mocked: a repository that has no file of safetensors weights.
    conversions = []
    monkeypatch.setenv("DISABLE_SAFETENSORS_CONVERSION", "0")
    monkeypatch.setattr(modeling_utils, "is_offline_mode", lambda: False)
    monkeypatch.setattr(modeling_utils, "cached_file", lambda *args, **kwargs: None)
    monkeypatch.setattr(
        modeling_utils,
        "auto_conversion",
        lambda *args, **kwargs: conversions.append(args) or (None, "main", False),
    )

    def load_weights(name, model_kwargs, **kwargs):
        modeling_utils._get_resolved_checkpoint_files(
            name, None, None, model_kwargs["use_safetensors"], None, False
        )

    monkeypatch.setattr(sentence_transformers, "SentenceTransformer", load_weights)
    with pytest.raises(OSError, match="does not appear to have"):
        load_weights("someone/model", {"use_safetensors": True})
    assert len(conversions) == 1
    with pytest.raises(UserError, match="can't load someone/model"):
        fit_encoders(make_table(note=make_texts(ENGLISH)), text_model="someone/model")
    assert len(conversions) == 1


def test_text_model_runs_on_the_device_of_the_run(monkeypatch):
    devices = []

    def encode_texts(texts, **kwargs):
        codes = [sum(text.encode()) for text in np.atleast_1d(texts)]
        return np.cos(np.outer(codes, range(8))).reshape(*np.shape(texts), 8)

    def load_model(name, device):
        devices.append(device)
        return SimpleNamespace(encode=encode_texts)

    monkeypatch.setattr(text_embedding, "_load_model", load_model)
    nodes = pd.DataFrame({"id": range(60), "note": make_texts(ENGLISH), "y": ["a", "b"] * 30})
    edges = pd.DataFrame({"src": range(59), "dst": range(1, 60)})
    config = {"dataset.label": "y", "dataset.text_model": "mock", "trainer.epochs": 1}
    config |= {"device": "auto", "wandb.mode": "disabled", "run_dir": "run"}
    gnnrun.train(config, nodes=nodes, edges=edges)
    assert set(devices) == {"auto"}
    for device in ("auto", "cpu"):
        devices.clear()
        gnnrun.load("run", device=device).predict(nodes.assign(note=nodes.note + device), edges)
        assert set(devices) == {device}
