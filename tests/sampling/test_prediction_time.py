"""An isolated late row does not silently move the time of all predictions."""

import pandas as pd
import pytest

from gnnrun.errors import UserError
from tests.sampling.support import END, make_events, train_temporal


@pytest.mark.parametrize("task", ["node", "link"])
def test_isolated_late_time_requires_at(task):
    nodes, edges, examples = make_events(0)
    examples.to_csv("examples.csv", index=False)
    settings = {"dataset__examples": "examples.csv", "dataset__label": "left"}
    trained = train_temporal(nodes, edges, **(settings if task == "node" else {"task": task}))
    expected = trained.predict(nodes, edges, at=END)
    for late_times in ([END + 15], [3 * END, 3 * END + 1]):
        mistyped = pd.concat([edges, edges[: len(late_times)].assign(when=late_times)])
        for method in (trained.predict, trained.service):
            with pytest.raises(UserError, match=rf"a time of {late_times[0]} or later.*set at="):
                method(nodes, mistyped)
        pd.testing.assert_frame_equal(trained.predict(nodes, mistyped, at=END), expected)
    response = trained.service(nodes, mistyped, at=END).answer(
        {"ids": [0]} | ({} if task == "node" else {"relation": "pays"})
    )
    assert pytest.approx(response["predictions"][0], abs=1e-5) in expected.to_dict("records")
    assert len(trained.predict(nodes, pd.concat([edges, edges[:1].assign(when=END + 2)])))


def test_examples_with_their_uses_row_times_ignore_a_late_row():
    nodes, edges, _ = make_events(0)
    trained = train_temporal(nodes, edges, dataset__label="kind")
    mistyped = pd.concat([edges, edges[:1].assign(when=3 * END)])
    pd.testing.assert_frame_equal(trained.predict(nodes, mistyped), trained.predict(nodes, edges))
