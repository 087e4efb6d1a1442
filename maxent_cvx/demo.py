"""Balance the LaLonde controls against the treated: ``python -m maxent_cvx.demo``.

The data are from LaLonde (1986) and Dehejia and Wahba (1999), through the causaldata package.
"""

from __future__ import annotations

from typing import Any

from . import Problem, mean

COVARIATES = ("age", "educ", "black", "hisp", "marr", "nodegree", "re74", "re75")
SQUARED = ("age", "educ", "re74", "re75")


def lalonde() -> tuple[Any, Any]:
    """The 185 treated men of the NSW experiment and the 15,992 CPS controls, as pandas frames."""
    from causaldata import cps_mixtape, nsw_mixtape

    nsw = nsw_mixtape.load_pandas().data
    return nsw[nsw["treat"] == 1], cps_mixtape.load_pandas().data


def features(frame: Any) -> Any:
    """Eight covariates and four squares. The int8 columns are widened before squaring."""
    columns = frame[list(COVARIATES)].astype(float)
    return columns.join((columns[list(SQUARED)] ** 2).add_suffix("^2"))


def main() -> None:
    """Print the summary, the certificate and the effect of treatment on the treated."""
    treated, controls = lalonde()
    balance = mean(features(controls)) == features(treated).mean()
    solution = Problem().subject_to(balance=balance).solve()
    effect = treated["re78"].astype(float).mean() - solution.weights @ controls["re78"]
    print(
        solution.summary(), solution.certificate, f"ATT on 1978 earnings: {effect:.2f}", sep="\n\n"
    )


if __name__ == "__main__":
    main()
