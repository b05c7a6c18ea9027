"""A short run of the random graph generator; `python -m tools.random_graphs` does long ones."""

from tools import random_graphs


def test_random_graphs_match_pytorch(tmp_path):
    for target, verdicts in random_graphs.check(range(40), cache=tmp_path).items():
        assert len(verdicts) == 40
        assert {seed: verdict for seed, verdict in verdicts.items() if verdict.status != "right"} == {}, target
