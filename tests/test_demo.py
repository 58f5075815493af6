import os
import subprocess

import pytest

from gateway.demo import driver
from loadtests.harness.stack import ROOT, TILLGATE


@pytest.mark.timeout(400)
def test_the_demo_narrates_its_week_with_the_right_figures_and_leaves_nothing_behind(tmp_path):
    elsewhere = {"TILLGATE_CONFIG": "/no/such/file", "TILLGATE_OPERATOR": "of another installation"}
    env = os.environ | elsewhere | {"TMPDIR": str(tmp_path), "PYTHONPATH": str(ROOT)}
    done = subprocess.run([*TILLGATE, "demo"], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=380)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    narration = " ".join(done.stdout.split())
    # 625.00 was paid. The shop bears 2.36% of that, the provider keeps 1.2%, and a chargeback costs 0.5%.
    for expected in ("Fees and tax -$14.75", "Payout $540.25", "a deposit of $547.25", "Cash at the bank $559.75"):
        assert expected in narration
    assert "was never chased" in narration and "It finds nothing wrong" in narration
    assert list(tmp_path.iterdir()) == []


def test_a_claim_that_does_not_come_true_is_a_refusal_that_names_it(monkeypatch):
    monkeypatch.setattr(driver, "TIMEOUT_S", 0)
    with pytest.raises(driver.ExpectationFailed, match="the payout is paid, but it found: pending"):
        driver.wait_for("the payout is paid", lambda: "pending", lambda status: status == "paid")
    with pytest.raises(driver.ExpectationFailed, match="one charge, but it found: 2"):
        driver.expect("there is one charge", 2, 1)
