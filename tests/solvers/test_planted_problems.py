"""Random problems with planted answers: none may come back wrong."""

from collections import defaultdict

import pytest

from tests.support import planted

UNSOLVED = ("timeout", "ConvergenceError", "ConvergenceError (infeasible)")


@pytest.mark.parametrize(("count", "extended"), [(300, False), (200, True)], ids=["KL", "extended"])
def test_no_wrong_answer_no_false_infeasibility_and_no_other_exception(count, extended):
    found = defaultdict(list)
    for case in planted.cases(seed=9, count=count, extended=extended):
        outcome, detail = planted.judge(case)
        found[outcome].append(f"{case}: {detail}")
    unsolved = [case for outcome in UNSOLVED for case in found.pop(outcome, [])]
    assert not {key: found[key] for key in found.keys() - {"right", "ill-conditioned"}}
    # A solver that always gave up would pass the check above.
    assert len(unsolved) <= count // 100, unsolved


@pytest.mark.parametrize(
    "index",
    [1976, 4469, 4497, 1665],
    ids=["a faint ray", "an inexact step", "a weight that meets its bound", "a closed interval"],
)
def test_cases_in_which_rounding_can_hide_an_error(index):
    assert planted.judge(planted.case(203, index)) == ("right", "")


@pytest.mark.parametrize("index", [20, 2007], ids=["its damping", "its gain in the line search"])
def test_a_soft_target_far_out_of_reach_does_not_hold_up_the_other_rows(index):
    assert planted.judge(planted.case(501, index)) == ("right", "")


@pytest.mark.parametrize("index", [56, 927], ids=["a ray with faint entries", "a tiny mass"])
def test_extended_cases_in_which_rounding_can_hide_an_error(index):
    assert planted.judge(planted.extended_case(9, index)) == ("right", "")


@pytest.mark.parametrize(
    "index",
    [1331, 880, 1570],
    ids=["a ray for a free mass", "a ray for signed weights", "a face that a finite y reaches"],
)
def test_extended_cases_that_need_a_ray(index):
    assert planted.judge(planted.extended_case(10, index)) == ("right", "")
