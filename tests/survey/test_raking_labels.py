"""Whatever carries labels is matched by them in raking, or refused."""

import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import maxent_cvx as mx

# Both columns have the same levels, so a table that is read the wrong way round still fits.
MOVES = pd.DataFrame({"born": list("nnss"), "lives": list("nsns")}, [10, 11, 12, 13])
FLOWS = pd.DataFrame([[700, 20], [50, 400]], [*"ns"], [*"ns"])
BY_BIRTH = FLOWS.rename_axis(index="born")
BY_HOME = FLOWS.rename_axis(columns="lives")


@pytest.mark.parametrize(
    "table",
    [
        BY_BIRTH,
        BY_BIRTH.T,
        BY_HOME,
        BY_HOME.T,
        BY_BIRTH.rename_axis(columns="home in 2020").T,
        BY_BIRTH.stack(),
        BY_HOME.stack().swaplevel(),
        BY_BIRTH.to_dict("series"),
        BY_BIRTH.rename_axis(columns="lives").stack().rename("n").reset_index("born"),
    ],
)
@pytest.mark.parametrize(
    ("key", "by"),
    [(("born", "lives"), None), (("lives", "born"), None), ("born", "lives"), ("lives", "born")],
)
def test_one_named_axis_places_both(table, key, by):
    assert_allclose(mx.rake(MOVES, {key: table}, by=by).weights, [700, 20, 50, 400])


def test_a_table_of_group_sizes_is_placed_by_name_too():
    for sizes in (BY_BIRTH, pl.DataFrame(MOVES.to_dict("list") | {"n": [700, 20, 50, 400]})):
        fit = mx.rake(MOVES.assign(x=1), means={"x": 1}, by=("lives", "born"), population=sizes)
        assert_allclose(fit.weights, [700, 20, 50, 400])


@pytest.mark.parametrize(
    ("margins", "by", "words"),
    [
        ({("lives", "born"): FLOWS.rename_axis(index="Born")}, None, "either way round.*'Born'"),
        ({("lives", "born"): BY_BIRTH.rename_axis(columns="born")}, None, "named 'born', 'born'"),
        ({"lives": BY_BIRTH["n"] / 750}, "born", "axes are named 'born'"),
        ({"lives": pl.DataFrame({"born": [*"ns"], "p": [0.4, 0.6]})}, "born", "named 'born'"),
    ],
)
def test_names_that_do_not_fit_are_refused(margins, by, words):
    with pytest.raises(ValueError, match=words):
        mx.rake(MOVES, margins, by=by)


def test_series_in_another_order_are_refused_in_every_role():
    margins, back = {"born": {"n": 6, "s": 4}}, pd.Series([1, 1, 2, 2], MOVES.index[::-1])
    fit = mx.rake(MOVES, margins)
    for use in (
        lambda: mx.rake(MOVES, margins, base_weights=back),
        lambda: mx.rake(MOVES[::-1], margins, base_weights=fit),
        lambda: mx.rake(MOVES, margins, ratio_bounds=(None, back)),
        lambda: mx.rake(MOVES, margins, weight_bounds=(back, None)),
        lambda: fit.mean(back),
        lambda: fit.mean([1, 2, 3, 4], where=back == 1),
        lambda: fit.mean([1, 2, 3, 4], strata=back),
        lambda: fit.mean([1, 2, 3, 4], cluster=["born", back]),
        lambda: fit.mean([1, 2, 3, 4], strata="born", fpc=[back * 9]),
        lambda: fit.recalibrate(back),
        lambda: fit.replicate_weights(back.to_frame("first")),
        lambda: fit.replicate_weights({"first": back}),
    ):
        with pytest.raises(ValueError, match="index"):
            use()


def test_every_unknown_label_is_in_one_message():
    typos = [f"typo{i}" for i in range(12)]
    data = {"job": ["clerk", *typos], "sex": ["f", "m"] * 6 + ["M"], "age": ["old"] * 13}
    margins = {"job": {"clerk": 9}, "sex": {"f": 4, "m": 5}, "age": {"old": 5, "young": 4}}
    with pytest.raises(ValueError, match="no target") as caught:
        mx.rake(data, margins)
    for label in (*typos, "M", "young"):
        assert repr(label) in str(caught.value)


def test_every_target_without_rows_is_in_one_message():
    margins = {"born": {"n": 5, "s": 4, "e": 1}, "lives": {"n": 5, "s": 4, "w": 1}}
    with pytest.raises(ValueError, match=r"(?s)'born' has a target for 'e'.*'lives' .* for 'w'"):
        mx.rake(MOVES, margins)


def test_an_unknown_label_is_reported_with_its_column_and_group():
    data = MOVES.assign(lives=["n", "s", "n", "S"])
    with pytest.raises(ValueError, match=r"'S' of column 'lives' in 1 row \(group 's'\)"):
        mx.rake(data, {"lives": BY_BIRTH}, by="born")
    with pytest.raises(ValueError, match=r"(?s)population has no target for 's'.*'S' of column"):
        mx.rake(data, {"lives": BY_BIRTH}, by="born", population={"n": 720})
