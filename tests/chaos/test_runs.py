import dataclasses

import pytest

from lab.chaos.faults import TARGETS
from lab.chaos.report import judge
from lab.chaos.run import run
from lab.chaos.sizes import SIZES


@pytest.mark.timeout(400)
def test_the_promise_holds_through_one_fault_of_every_kind(tmp_path):
    report = judge(run(SIZES["short"], tmp_path))
    assert report.passed, f"{report}\nThe history and the logs are in {tmp_path}"
    assert report.struck_in_traffic.keys() == TARGETS.keys()
    assert report.totals["`expired` gaps"] and report.totals["`unknown_cursor` gaps"]


@pytest.mark.slow
def test_a_gateway_that_drops_writes_is_caught(tmp_path):
    options = dataclasses.replace(SIZES["short"], faults=0, patience=1, broken_gateway=True)
    report = judge(run(options, tmp_path))
    assert {"loss", "false claim"} <= {violation.rule for violation in report.violations}
