from guidance.estimation.rivals import pruned, ranked


def test_a_leader_is_unseated_only_by_a_clear_lead():
    assert list(ranked({"old": 10, "new": 12}, "old", lead=3)) == ["old", "new"]
    assert list(ranked({"old": 10, "new": 14}, "old", lead=3)) == ["new", "old"]


def test_a_barred_rival_comes_last_whatever_its_score():
    assert list(ranked({"bent": 99, "plain": 1}, barred=["bent"])) == ["plain", "bent"]


def test_twins_and_the_hopeless_are_pruned():
    def same(one, other):
        return one[0] == other[0]

    ranking = ranked({"a1": 10, "b1": 9, "a2": 8, "c1": 1})
    assert pruned(ranking, same) == ["a1", "b1", "c1"]
    assert pruned(ranking, same, most=1) == ["a1"]
    assert pruned(ranking, same, hopeless=5, age=lambda rival: int(rival[1])) == ["a2", "b1"]
