import logging
import pickle
from concurrent.futures import ThreadPoolExecutor

from gnnrun.diagnostics import Diagnostic, collect_diagnostics, emit_info, emit_warning
from gnnrun.errors import DataError


def test_innermost_collector_receives_each_diagnostic_once(caplog):
    with caplog.at_level(logging.INFO, "gnnrun"), collect_diagnostics() as outer:
        with collect_diagnostics() as inner:
            emit_warning("imputed", "3 values were imputed.", "dataset.exclude")
            emit_warning("imputed", "3 values were imputed.", "dataset.exclude")
        emit_info("split", "The split is random.")
    assert inner == [Diagnostic("imputed", "warning", "3 values were imputed.", "dataset.exclude")]
    assert outer == [Diagnostic("split", "info", "The split is random.")]
    assert not caplog.messages


def test_collectors_of_concurrent_threads_are_separate():
    def collect_codes(code):
        with collect_diagnostics() as collected:
            emit_info(code, "message")
        return [diagnostic.code for diagnostic in collected]

    with collect_diagnostics() as outer, ThreadPoolExecutor(2) as pool:
        assert list(pool.map(collect_codes, "ab")) == [["a"], ["b"]]
    assert outer == []


def test_uncollected_diagnostic_is_logged_with_control_characters_escaped(caplog):
    emit_warning("column", "a\x1b[2Jb\nerror: forged\u202e é治")
    assert caplog.messages == ["Warning: a\\x1b[2Jb\\nerror: forged\\u202e é治"]


def test_error_keeps_advice_and_setting_apart_across_processes():
    error = pickle.loads(pickle.dumps(DataError("No a\rb.", "Set dataset.label.", "dataset.label")))
    assert (error.advice, error.setting) == ("Set dataset.label.", "dataset.label")
    assert str(error) == "No a\\rb. Set dataset.label."
