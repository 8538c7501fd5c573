"""The TF-IDF encoder of free text, over words, word bigrams and character n-grams."""

import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from gnnrun.preprocessing.columns.base import ColumnEncoder, ColumnProfile, EncodedColumn
from gnnrun.preprocessing.columns.column import Column
from gnnrun.preprocessing.columns.options import ColumnOptions

MAX_WORDS, MAX_BIGRAMS, MAX_CHAR_NGRAMS = 10_000, 4_000, 2_000
CHAR_NGRAM_SIZE = 4
MAX_DOCUMENTS = 50_000  # to fit on; more would hardly change which terms are frequent
# The L2 norm of each text's features. A model can memorize its training labels from thousands of
# terms, and with a larger norm it does so before it has learned from the other columns.
NORM = 0.25

UNKNOWN_WORDS = "unknown_words", "Texts with no known word count as empty in"

# Chinese and Japanese have no spaces between words, so each character is a token, as emoji are.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\U0001f300-\U0001faff"
_VOWEL_SIGNS = "\u0900-\u0963\u0966-\u0eff"  # of Indic scripts and Thai, which \w omits
_WORD = re.compile(f"[{_UNSPACED}]|(?:[^\\W{_UNSPACED}]+|[{_VOWEL_SIGNS}])+")


@dataclass(frozen=True, kw_only=True)
class TfidfEncoder(ColumnEncoder):
    """Encodes free text with scikit-learn's `TfidfVectorizer`."""

    column_type = "text"
    terms: list[str]  # "word", "two words", or "#" and a character n-gram
    idf: list[float]
    norm: float

    @classmethod
    def fit(cls, profile: ColumnProfile) -> ColumnEncoder | None:
        if not is_free_text(profile):
            return None
        texts = pc.unique(_normalize_texts(profile.unique_values)).sort()
        texts = texts.take(np.arange(0, len(texts), len(texts) // MAX_DOCUMENTS + 1))
        documents = list(map(_WORD.findall, texts.to_pylist()))
        words = _fit_idf(documents, list, MAX_WORDS)
        idf = words | _fit_idf(documents, _make_bigrams, MAX_BIGRAMS)
        idf |= _fit_idf(documents, partial(_make_char_ngrams, vocabulary=words), MAX_CHAR_NGRAMS)
        if not idf:
            return profile.drop_column("text in which no word repeats", "categorical")
        terms = sorted(idf)
        weights = [idf[term] for term in terms]
        return cls(name=profile.name, width=len(terms), terms=terms, idf=weights, norm=NORM)

    def transform(self, column: Column, options: ColumnOptions) -> EncodedColumn:
        from sklearn.feature_extraction.text import TfidfVectorizer

        vectorizer = TfidfVectorizer(
            analyzer=partial(_extract_terms, vocabulary=frozenset(self.terms)),
            vocabulary=self.terms,
            sublinear_tf=True,
            dtype=np.float32,
        )
        vectorizer.idf_ = np.array(self.idf, dtype=np.float32)
        texts = [*_normalize_texts(column.unique_values).to_pylist(), ""]
        vectors = sparse.csr_array(vectorizer.transform(texts)) * self.norm
        features = vectors[np.where(column.is_missing, len(texts) - 1, column.codes)]
        is_unknown = ~column.is_missing & (np.diff(features.indptr) == 0)
        return EncodedColumn(features, {UNKNOWN_WORDS: int(is_unknown.sum())})

    def describe(self) -> str:
        return f"free text, {self.width:,} terms; dataset.text_model embeds it"


def is_free_text(profile: ColumnProfile) -> bool:
    """Return whether the values are phrases that rarely repeat, or many different sentences."""
    if profile.has_explicit_type:
        return True
    values = profile.unique_values
    spaced = pc.mean(pc.count_substring_regex(values, f"[^\\s{_UNSPACED}]+")).as_py()
    unspaced = pc.mean(pc.count_substring_regex(values, f"[{_UNSPACED}\u0e00-\u0eff]")).as_py()
    word_count = spaced + unspaced / 2  # a Chinese word has about two characters
    is_phrase = word_count > 2 and profile.has_high_cardinality
    return is_phrase or (word_count > 6 and len(values) > 50)


def _normalize_texts(texts: pa.Array) -> pa.Array:
    return pc.utf8_lower(pc.utf8_normalize(texts, "NFKC"))


def _fit_idf(
    documents: list[list[str]], analyzer: Callable[[list[str]], list[str]], max_terms: int
) -> dict[str, float]:
    """Return the IDF of the ``max_terms`` terms that occur in the most ``documents``."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    # A term of one document teaches nothing, and would copy that text into the run directory.
    vectorizer = TfidfVectorizer(analyzer=analyzer, min_df=2, max_features=max_terms, binary=True)
    try:
        vectorizer.fit(documents)
    except ValueError:  # no term occurs in two documents
        return {}
    terms = vectorizer.get_feature_names_out().tolist()
    return dict(zip(terms, vectorizer.idf_.round(3).tolist(), strict=True))


def _extract_terms(text: str, vocabulary: Container[str]) -> list[str]:
    words = _WORD.findall(text)
    return words + _make_bigrams(words) + _make_char_ngrams(words, vocabulary)


def _make_bigrams(words: list[str]) -> list[str]:
    return [f"{first} {second}" for first, second in pairwise(words)]


def _make_char_ngrams(words: list[str], vocabulary: Container[str]) -> list[str]:
    """Return the character n-grams of the ``words`` that are not in ``vocabulary``.

    They cover rare forms and typos. Those of every word would make the matrix five times as dense.
    """
    return [
        f"#{padded[start : start + CHAR_NGRAM_SIZE]}"
        for padded in (f"<{word}>" for word in words if word not in vocabulary)
        for start in range(len(padded) - CHAR_NGRAM_SIZE + 1)
    ]
