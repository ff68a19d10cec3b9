from collections import Counter
from random import Random

import pytest

from gridnode.membership.planning.placement import assign
from gridnode.membership.view import Member

SEGMENTS = 256


def member(number, host="one", capacity=1.0):
    return Member(Random(number).getrandbits(63), f"n{number}", host, capacity=capacity)


def spread(counts, members):
    return max(counts[m.id] for m in members) - min(counts[m.id] for m in members)


def copies(table):
    return Counter(node for owners in table for node in owners)


@pytest.mark.parametrize("owners", [1, 2, 3])
def test_through_joins_and_leaves_all_stays_even_and_little_moves(owners):
    source, table, members = Random(owners), [()] * SEGMENTS, []
    for step in range(60):
        joins = len(members) < 3 or source.random() < 0.7
        if joins:
            members.append(member(step))
        else:
            members.remove(source.choice(members))
        before, table = table, assign(table, members, owners)
        wanted = min(owners, len(members))
        assert all(len(set(each)) == len(each) == wanted for each in table)
        assert spread(Counter(each[0] for each in table), members) <= 1
        assert spread(copies(table), members) <= 1
        assert assign(table, members, owners) == table
        moved = sum(len(set(new) - set(old)) for old, new in zip(before, table, strict=True))
        if joins:
            assert moved <= 1.1 * SEGMENTS * wanted / len(members)


@pytest.mark.parametrize("hosts", ["aabb", "abbb", "aabbcc", "abcccc", "aaabc"])
@pytest.mark.parametrize("owners", [2, 3])
def test_copies_go_on_different_machines(hosts, owners):
    members, table = [member(number, host) for number, host in enumerate(hosts)], [()] * SEGMENTS
    for count in range(1, len(members) + 1):
        table = assign(table, members[:count], owners)
    where = {m.id: m.host for m in members}
    assert {len({where[n] for n in each}) for each in table} == {min(owners, len(set(hosts)))}
    assert spread(Counter(each[0] for each in table), members) <= 1


def test_capacity_sets_the_share():
    members = [member(n, capacity=c) for n, c in enumerate([1, 1, 2, 0])]
    held = copies(assign([()] * SEGMENTS, members, 1))
    assert [held[m.id] for m in members] == [64, 64, 128, 0]


def test_members_without_capacity_keep_the_data_if_nobody_else_can():
    only = member(1, capacity=0)
    assert assign([()] * 4, [only], 2) == [(only.id,)] * 4


def test_replicated_means_every_member():
    members = [member(n) for n in range(5)]
    assert {len(each) for each in assign([()] * SEGMENTS, members, 0)} == {5}
