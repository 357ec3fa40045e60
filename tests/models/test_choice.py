from hypothesis import given
from hypothesis import strategies as st

from sds.models.choice import Option, Reason, Shortlist, Terms, choose
from sds.models.programs import Program


def option(size, *seconds, **facts):
    return Option(None, size, list(seconds), **facts)


def reasons(cases, budget, least_gain=0):
    choose(cases, Terms(budget, 10, least_gain))
    return [each.reason for case in cases for each in case.options]


def test_the_most_time_saved_per_byte_wins():
    cases = [
        Shortlist([100], [option(100, 1)]),
        Shortlist([60], [option(30, 1)]),
        Shortlist([50], [option(60, 1)]),
    ]
    assert reasons(cases, 100) == [Reason.NO_ROOM, Reason.BUILD, Reason.BUILD]


def test_conflicting_patterns_get_a_replica_each_and_twins_do_not():
    case = Shortlist([10, 10], [option(5, 1, 10), option(5, 10, 1), option(6, 1, 10)])
    assert reasons([case], 100) == [Reason.BUILD, Reason.BUILD, Reason.SUPERSEDED]


def test_a_small_gain_or_a_dear_build_gets_nothing():
    cases = [Shortlist([10], [option(1, 7)]), Shortlist([10], [option(1, 1, build_seconds=91)])]
    assert reasons(cases, 100) == [Reason.NO_GAIN, Reason.NO_PAYBACK]


def test_a_replica_yields_its_space_only_to_a_much_better_rival():
    def against(rival_seconds):
        return reasons(
            [Shortlist([10], [option(10, 0, replica_id=1)]), Shortlist([rival_seconds], [option(10, 0)])], 10
        )

    assert against(15) == [Reason.KEEP, Reason.NO_ROOM]
    assert against(25) == [Reason.NO_ROOM, Reason.BUILD]


def test_a_gain_that_nobody_would_notice_gets_nothing():
    case = Shortlist([0.657, 0.005], [option(1, 0.657, 0.001)], [Program({0: 1, 1: 1})])
    assert reasons([case], 100, least_gain=0.1) == [Reason.UNFELT]


def of_one_source(*options, rest=0.0, allowance=100):
    """Each pattern takes ten seconds, and has a program of its own."""
    count = len(options[0].seconds)
    programs = [Program({index: 1}, rest, rest) for index in range(count)]
    return Shortlist([10] * count, list(options), programs, "a.h5", allowance)


def test_the_datasets_of_a_source_share_its_allowance():
    cases = [of_one_source(option(size, 1), rest=40) for size in (70, 60, 40)]
    assert reasons(cases, 1000, 0.1) == [Reason.TOO_LARGE, Reason.BUILD, Reason.BUILD]


def test_only_the_smallest_layout_with_a_large_gain_outgrows_the_source():
    case = of_one_source(option(300, 0.1), option(150, 4), option(120, 6.5), rest=5)
    assert reasons([case], 1000, 0.1) == [Reason.TOO_LARGE, Reason.BUILD, Reason.TOO_LARGE]
    assert case.outgrown_to == 150
    case = of_one_source(option(300, 0.1), option(90, 4), rest=5)
    assert (reasons([case], 1000, 0.1), case.outgrown_to) == ([Reason.TOO_LARGE, Reason.BUILD], 0)


def test_all_datasets_of_a_source_know_that_one_outgrows_it():
    cases = [of_one_source(option(40, 1), rest=40), of_one_source(option(150, 1), rest=5)]
    assert reasons(cases, 1000, 0.1) == [Reason.BUILD] * 2
    assert [each.outgrown_to for each in cases] == [190, 190]


def test_the_allowance_drops_no_replica_but_counts_it():
    case = of_one_source(option(300, 1, 10, replica_id=1), option(10, 10, 1), rest=40)
    assert reasons([case], 1000, 0.1) == [Reason.KEEP, Reason.TOO_LARGE]


def test_a_replica_that_replaces_another_inherits_its_allowance():
    case = of_one_source(option(95, 6, replica_id=1), option(90, 0.1), rest=30)
    assert reasons([case], 1000, 0.1) == [Reason.SUPERSEDED, Reason.BUILD]


def test_more_bytes_have_to_be_felt():
    case = of_one_source(option(40, 1.2), option(90, 1), rest=10)
    assert reasons([case], 1000, 0.1) == [Reason.BUILD, Reason.SUPERSEDED]


def test_a_pair_gives_way_to_one_layout_that_does_better():
    small_ones = [option(4, 1.2, 10, 10), option(4, 10, 1.2, 1.3)]
    case = Shortlist([10, 10, 10], [*small_ones, option(100, 1, 1, 1)])
    assert reasons([case], 100) == [Reason.SUPERSEDED, Reason.SUPERSEDED, Reason.BUILD]


def test_an_unused_replica_goes_unless_it_is_pinned():
    case = Shortlist([], [option(10, replica_id=1), option(10, replica_id=2, pinned=True)])
    assert reasons([case], 5) == [Reason.UNUSED, Reason.PINNED]


SECONDS = st.lists(st.floats(0.01, 10), min_size=2, max_size=2)


@given(
    st.lists(st.lists(st.tuples(st.integers(1, 50), SECONDS), max_size=3), max_size=5), st.integers(0, 120)
)
def test_the_choice_keeps_to_the_budget_and_does_not_thrash(listed, budget):
    cases = [Shortlist([10, 10], [option(size, *seconds) for size, seconds in options]) for options in listed]
    choose(cases, Terms(budget, 10))
    chosen = [each for case in cases for each in case.options if each.chosen]
    assert sum(each.size for each in chosen) <= budget
    before = sum(sum(case.seconds()) for case in cases)
    for case in cases:
        case.options = [option(o.size, *o.seconds, replica_id=1 if o.chosen else None) for o in case.options]
    choose(cases, Terms(budget, 10))
    assert sum(sum(case.seconds()) for case in cases) <= 1.25 * before
