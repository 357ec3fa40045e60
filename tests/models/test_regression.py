import numpy as np
import pytest

from sds.models import regression
from sds.proto import model_pb2 as pb
from sds.proto.model_pb2 import Measurement


def measurements(coefficients, noise=0.0):
    """Features over six orders of magnitude, three layouts for each selection."""
    rng = np.random.default_rng(0)
    features = 10 ** rng.uniform(0, 1, (240, len(coefficients))) * 10 ** rng.uniform(0, 5, (240, 1))
    features[:, pb.CONSTANT], features[:, pb.GIVEN_SECONDS] = 1, 0
    seconds = features @ coefficients * np.exp(rng.normal(0, noise, 240))
    return [
        Measurement(features=f, seconds=s, selection=n // 3, cold=True)
        for n, (f, s) in enumerate(zip(features, seconds, strict=True))
    ]


def using(terms):
    coefficients = np.zeros(len(pb.Feature.keys()))
    coefficients[terms] = np.linspace(1e-6, 5e-6, len(terms))
    return coefficients


@pytest.mark.parametrize("name", regression.TERMS)
def test_each_model_recovers_its_own_coefficients(name):
    truth = using(regression.TERMS[name])
    truth[pb.GIVEN_SECONDS] = name == "extended"
    assert regression.fit(name, measurements(truth)) == pytest.approx(truth, rel=1e-4, abs=1e-12)


def test_the_papers_models_have_the_terms_of_its_equations():
    counts = {name: len(terms) - 1 for name, terms in regression.TERMS.items() if name != "extended"}
    assert counts == {"basic": 2, "independent": 3, "collective": 6, "multiplicative": 7}


def test_short_reads_are_predicted_as_well_as_long_ones():
    timed = measurements(using(regression.TERMS["basic"]), noise=0.2)
    shortest = sorted(timed, key=lambda each: each.seconds)[:40]
    ratios = regression.predict(regression.fit("basic", timed), shortest) / [
        each.seconds for each in shortest
    ]
    assert 0.85 < np.median(ratios) < 1.15


def test_no_coefficient_is_negative_even_where_that_would_fit_better():
    truth = using([pb.BLOCK_DEPTH])
    truth[pb.BLOCK_GAP] = -0.09e-6
    assert min(regression.fit("basic", measurements(truth))) == 0


def test_the_model_that_explains_the_reads_comes_first():
    best, *others = regression.fit_all(measurements(using([pb.BLOCK_DEPTH, pb.INFLATED_BYTES]), noise=0.02))
    assert (best.name, best.good_picks, best.picks, len(others)) == ("extended", 80, 80, 4)
    assert best.r_squared > 0.99 > max(model.r_squared for model in others)


def test_the_prior_fills_in_what_no_read_shows_and_yields_to_what_many_do():
    timed = measurements(using([pb.BLOCK_DEPTH]))
    for each in timed:
        each.features[pb.REPLICA_OPENS] = 0
    fitted = regression.fit("extended", timed, {pb.REPLICA_OPENS: 1e-3, pb.BLOCK_DEPTH: 3e-6})
    assert (fitted[pb.REPLICA_OPENS], fitted[pb.BLOCK_DEPTH]) == pytest.approx((1e-3, 1e-6), rel=0.01)


def test_every_feature_is_fitted_by_some_model_or_is_fixed():
    used = {term for terms in [*regression.TERMS.values(), *regression.FIXED.values()] for term in terms}
    assert [name for name, feature in pb.Feature.items() if feature not in used] == []
