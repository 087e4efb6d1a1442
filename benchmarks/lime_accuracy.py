"""LIME's errors beside k-NN's, as Markdown: ``python -m benchmarks.lime_accuracy [--quick]``."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.stats import chi2
from sklearn import datasets
from sklearn.base import BaseEstimator
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from maxent_cvx.lime import LIMEClassifier, LIMERegressor

METHODS = "Uniform k-NN | Weighted k-NN | LIME | LIME less the better k-NN"


def contenders(classify: bool, quick: bool) -> list[GridSearchCV]:
    """Each method, tuned by cross-validation on whatever it is fitted to."""
    knn, lime = (
        (KNeighborsClassifier, LIMEClassifier) if classify else (KNeighborsRegressor, LIMERegressor)
    )
    # k-NN has one setting to LIME's two, so its grid is finer.
    sizes = {"n_neighbors": [5] if quick else [1, 3, 5, 7, 10, 15, 20, 30, 40, 60]}
    both = {"n_neighbors": [20], "sigma": [1]}
    if not quick:
        both = {"n_neighbors": [5, 20, 60], "sigma": [0.3, 1, 3, 10]}
    grids = [(knn(), sizes), (knn(weights="distance"), sizes), (lime(), both)]
    folds = (StratifiedKFold if classify else KFold)(3, shuffle=True, random_state=0)
    scoring = "accuracy" if classify else "neg_mean_squared_error"
    return [GridSearchCV(*pair, cv=folds, scoring=scoring, error_score="raise") for pair in grids]


def losses(
    models: Sequence[BaseEstimator], train: tuple, test: tuple, classify: bool
) -> np.ndarray:
    """Each model's loss on each test sample: 100 for a wrong label, or the squared error."""
    guesses = np.array([model.fit(*train).predict(test[0]) for model in models])
    return 100.0 * (guesses != test[1]) if classify else (guesses - test[1]) ** 2


def cells(loss: np.ndarray) -> str:
    """The three mean losses, the least in bold, and a paired difference with its standard error."""
    means, digits = loss.mean(axis=1), 2 if loss.mean() < 100 else 0
    shown = [f"**{x:.{digits}f}**" if x == means.min() else f"{x:.{digits}f}" for x in means]
    excess = loss[2] - loss[means[:2].argmin()]
    error = excess.std(ddof=1) / np.sqrt(excess.size)
    return " | ".join([*shown, f"{excess.mean():+.{digits}f} ± {error:.{digits}f}"])


def bundled(quick: bool, seed: int) -> Iterator[str]:
    """Five-fold cross-validation, with scaling and tuning inside each fold."""
    yield f"| Data | Samples | Features | {METHODS} |\n|---{'|---:' * 6}|"
    names = (
        ["iris", "diabetes"] if quick else ["iris", "wine", "breast_cancer", "digits", "diabetes"]
    )
    for name in names:
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        classify = name != "diabetes"
        # Pixels share a unit already, and scaling would inflate the nearly empty ones.
        X, scaler = (X / 16, "passthrough") if name == "digits" else (X, StandardScaler())
        models = [make_pipeline(scaler, model) for model in contenders(classify, quick)]
        folds = (StratifiedKFold if classify else KFold)(5, shuffle=True, random_state=seed)
        loss = [losses(models, (X[a], y[a]), (X[b], y[b]), classify) for a, b in folds.split(X, y)]
        label = name.replace("_", " ") + ("" if classify else " (squared error)")
        yield f"| {label} | {len(X):,} | {X.shape[1]} | {cells(np.hstack(loss))} |"


def two_gaussians(rng: np.random.Generator, n: int, m: int) -> tuple[np.ndarray, np.ndarray]:
    """Two equally likely classes with mean zero, and standard deviations 1 and 2."""
    y = np.arange(n) % 2
    return rng.normal(size=(n, m)) * (1 + y[:, None]), y


def bayes_error(m: int) -> float:
    """The error of the best rule, which compares ``|x|**2`` with where the densities cross."""
    crossing = 8 / 3 * m * np.log(2)
    return float(chi2.sf(crossing, m) + chi2.cdf(crossing / 4, m)) / 2


def growing(quick: bool, seed: int) -> Iterator[str]:
    """Errors on fresh samples as the training set grows."""
    yield f"| Features | Samples | Bayes | {METHODS} |\n{'|---:' * 7}|"
    rng = np.random.default_rng(seed)
    for m in (4,) if quick else (2, 4, 8):
        test = two_gaussians(rng, 500 if quick else 20_000, m)
        for n in (100, 1000) if quick else (100, 1000, 10_000):
            loss = losses(contenders(True, quick), two_gaussians(rng, n, m), test, True)
            yield f"| {m} | {n:,} | {100 * bayes_error(m):.2f} | {cells(loss)} |"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="few data sets and no tuning")
    parser.add_argument("--seed", type=int, default=0)
    settings = parser.parse_args(arguments)
    for table in (bundled, growing):
        for line in table(settings.quick, settings.seed):
            print(line, flush=True)
        print()


if __name__ == "__main__":
    main()
