"""The mixture of experts learns the digits, and uses all of its experts."""

import re

from processes import ROOT, python


def test_train_moe():
    output = python(ROOT / "examples/train_moe.py").stdout
    shares = re.search(r"share of each expert: (.*)", output)[1].split()
    assert min(map(float, shares)) >= 0.05
    assert float(re.search(r"test accuracy: (.*)", output)[1]) >= 0.95
