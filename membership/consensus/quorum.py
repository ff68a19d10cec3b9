"""Any two quorums of one electorate share a member."""

from collections.abc import Collection, Sequence


def electorate_of(members: Sequence[int], proven_dead: Collection[int]) -> list[int]:
    """Only those whose final votes are known may be left out."""
    return [node for node in members if node not in proven_dead]


def is_quorum(electorate: Sequence[int], voters: Collection[int]) -> bool:
    """A majority, or an exact half that holds the most senior. `electorate` is by seniority."""
    doubled = 2 * sum(node in voters for node in electorate)
    if doubled == len(electorate):
        return doubled > 0 and electorate[0] in voters
    return doubled > len(electorate)
