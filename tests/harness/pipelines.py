"""Random pipelines over awkward tables, with what plain Python and SQL make of them.

A `Pipe` holds all three forms. Its rows are worked out here, by the rules in docs/streams.md, with
nothing of the product's.
"""

import csv
import datetime
import functools
import itertools
import math
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction

import pyarrow
import pyarrow.parquet
from pyarrow.compute import field

from gridnode.mapreduce import Count, CountDistinct, Fold, Max, Mean, Min, Sum

NAN = math.nan
# The first letter of a column's name is its kind.
VALUES = {
    "k": [0, 1, 2, 3, -1, 2**40],
    "s": ["a", "b", "", "é", 'q"x,\n', "B"],
    "d": [datetime.date(2020, 1, day) for day in (1, 2, 31)],
    "i": [0, 1, -7, 2**62, 2**63 - 1, -(2**63)],
    "f": [0.1, 0.2, -0.0, 1e16, -1e16, 1.0, 3e-300, 1e300, NAN, math.inf],
    "m": [1, 1.0, 2, 2.5, True, 0, -0.0],  # equal keys of several types
    "c": [Decimal("1.50"), Decimal("-0.25"), Decimal("9" * 30 + ".99")],
}
KEY_KINDS, NUMBER_KINDS = "ksdmc", "kifc"
_ARROW_TYPES = {"k": "int64", "s": "string", "d": "date32", "i": "int64", "f": "double"}
_CSV_TYPES = {"k": int, "s": str, "d": datetime.date, "i": int, "f": float, "c": Decimal}


@dataclass
class Pipe:
    stream: object
    rows: list
    columns: list
    sql: str | None  # None where SQL has other rules
    order: list | None = None  # the columns and directions that the rows are sorted by


def is_nan(value):
    return isinstance(value, float) and value != value


def comparable(value):
    """Equal for values that are equal, or both NaN."""
    if isinstance(value, dict):
        return frozenset((name, comparable(each)) for name, each in value.items())
    return "NaN" if is_nan(value) else value


def _compare(order, one, other):
    for name, is_descending in order:
        a, b = one[name], other[name]
        ranks = [2 if each is None else int(is_nan(each)) for each in (a, b)]
        if ranks[0] != ranks[1]:
            return ranks[0] - ranks[1]
        if not ranks[0] and a != b:
            return 1 if (a > b) != is_descending else -1
    return 0


def _sum(values):
    if not any(isinstance(each, float) for each in values):
        exact = sum(map(Fraction, values))
        return int(exact) if isinstance(values[0], int) else Decimal(f"{exact * 100}e-2")
    if not all(map(math.isfinite, values)):
        return sum(each for each in values if not math.isfinite(each))
    return float(sum(map(Fraction, values)))


def _extreme(choose):
    return lambda values: NAN if any(map(is_nan, values)) else choose(values)


# By name: the aggregate, the kinds that it takes, the kind that it gives, the model, and SQL's.
_AGGREGATES = {
    "count": (Count, "ksdifmc", "k", len, "count({})"),
    "distinct": (CountDistinct, KEY_KINDS, "k", lambda each: len(set(each)), "count(distinct {})"),
    "sum": (Sum, NUMBER_KINDS, None, _sum, "sum({})"),
    "mean": (Mean, "kif", "f", lambda each: _sum(each) / len(each), None),
    "min": (Min, "ksdifc", None, _extreme(min), "min({})"),
    "max": (Max, "ksdifc", None, _extreme(max), "max({})"),
    "fold": (
        lambda of: Fold(0, lambda n, v: n + len(v), lambda a, b: a + b, of),
        "s",
        "k",
        lambda each: sum(map(len, each)),
        "sum(length({}))",
    ),
}


class Maker:
    """With `in_python`, steps take functions in place of names and expressions."""

    def __init__(self, random, runner, folder, database, in_python):
        self.random, self.in_python = random, in_python
        self._runner, self._folder, self._database = runner, folder, database
        self._numbers = itertools.count()

    def _name(self, kind):
        return f"{kind}{next(self._numbers)}"

    def _by(self, name):
        return (lambda row: row[name]) if self.in_python else name

    def _column(self, pipe, kinds):
        names = [name for name in pipe.columns if name[0] in kinds]
        return self.random.choice(names) if names else None

    def pipeline(self, depth):
        pipe = self.source()
        steps = [self.filter, self.select, self.join, self.join, self.aggregate, self.sort]
        steps += [self.distinct, self.union, self.limit, self.map, self.map_groups, self.persist]
        for _ in range(self.random.randint(0, depth)):
            pipe = self.random.choice(steps)(pipe) or pipe
        return pipe

    # Sources

    def source(self, columns=None):
        random = self.random
        kinds = ["k", *random.sample(sorted(VALUES), random.randint(1, 4))]
        columns = columns or list(map(self._name, kinds))
        parts = []
        for _ in range(random.randint(1, 3)):
            pools = {
                n: [*random.sample(VALUES[n[0]], 3), *[None] * random.randint(0, 1)]
                for n in columns
            }
            if random.random() < 0.2:
                pools[random.choice(columns)] = [None]
            count = random.choice([0, 1, 4, 12])
            parts.append([{n: random.choice(pools[n]) for n in columns} for _ in range(count)])
        way = random.choice([self._from_parquet, self._from_csv, self._from_list, self._from_cache])
        if any(name[0] == "m" for name in columns) and way != self._from_cache:
            way = self._from_list
        stream, rows = way(parts, columns), [row for part in parts for row in part]
        return Pipe(stream, rows, columns, self._registered(rows, columns))

    def _table(self, rows, columns):
        kinds = _ARROW_TYPES | {"c": pyarrow.decimal128(32, 2)}
        return pyarrow.table({n: pyarrow.array([r[n] for r in rows], kinds[n[0]]) for n in columns})

    def _registered(self, rows, columns):
        if any(name[0] == "m" for name in columns):
            return None
        self._database.register(name := self._name("table"), self._table(rows, columns))
        return f"select * from {name}"

    def _files(self, parts, columns):
        """A file leaves out the columns in which it has no values, if another has them."""
        (folder := self._folder / self._name("files")).mkdir()
        for number, rows in enumerate(parts):
            own = [n for n in columns if not number or any(row[n] is not None for row in rows)]
            yield folder / str(number), rows, self.random.sample(own, len(own)) or columns

    def _from_parquet(self, parts, columns):
        for path, rows, own in self._files(parts, columns):
            pyarrow.parquet.write_table(self._table(rows, own), path, row_group_size=3)
        return self._runner.read(path.parent, split_size=1)

    def _from_csv(self, parts, columns):
        for rows in parts:
            for row in rows:
                row.update({name: None for name in columns if row[name] == ""})
            rows[:] = [row for row in rows if any(each is not None for each in row.values())]
        for path, rows, own in self._files(parts, columns):
            with path.open("w", newline="") as file:
                csv.writer(file).writerows([own, *([row[n] for n in own] for row in rows)])
        types = {name: _CSV_TYPES[name[0]] for name in columns}
        size = self.random.choice([40, None])
        return self._runner.read(
            path.parent, types=types, delimiter=",", skip_lines=0, split_size=size
        )

    def _from_list(self, parts, columns):
        rows = [row for part in parts for row in part]
        return self._runner.stream(rows or pyarrow.table({name: [] for name in columns}))

    def _from_cache(self, parts, columns):
        cache = self._runner.get_cache(self._name("c-"))
        cache.clear()
        cache.put_all(dict(enumerate(row for part in parts for row in part)))
        return cache.stream().values().select(*columns)

    # Steps

    def filter(self, pipe):
        if not (name := self._column(pipe, "ksdfm")):
            return None
        bound = self.random.choice([v for v in VALUES[name[0]] if type(v) is not bool][:3])
        form = self.random.choice([">=", "!=", "is null"])
        check, expression = {
            ">=": (lambda v: v is not None and v >= bound, field(name) >= bound),
            "!=": (lambda v: v is not None and v != bound, field(name) != bound),
            "is null": (lambda v: v is None, field(name).is_null()),
        }[form]
        if name[0] == "m" and any(row[name] is True for row in pipe.rows):
            return None  # pyarrow compares no bool with a number
        if any(abs(row[name]) >= 2**63 for row in pipe.rows if type(row[name]) is int):
            return None  # nor takes such integers
        literal = f"'{bound}'" if name[0] in "sd" else bound
        where = f"{name} {form} {literal if form != 'is null' else ''}"
        sql = pipe.sql and name[0] != "f" and f"select * from ({pipe.sql}) where {where}"
        stream = pipe.stream.filter(
            (lambda row: check(row[name])) if self.in_python else expression
        )
        rows = [row for row in pipe.rows if check(row[name])]
        return replace(pipe, stream=stream, rows=rows, sql=sql or None)

    def select(self, pipe):
        kept = self.random.sample(pipe.columns, self.random.randint(1, len(pipe.columns)))
        if not (name := self._column(pipe, "k")):
            return None
        new = self._name("k")

        def plus_one(row):
            return None if row[name] is None else row[name] + 1

        stream = pipe.stream.select(*kept, **{new: plus_one if self.in_python else field(name) + 1})
        rows = [{n: row[n] for n in kept} | {new: plus_one(row)} for row in pipe.rows]
        sql = pipe.sql and f"select {', '.join(kept)}, {name} + 1 as {new} from ({pipe.sql})"
        order = pipe.order if all(n in kept for n, _ in pipe.order or ()) else None
        return Pipe(stream, rows, [*kept, new], sql, order)

    def map(self, pipe):
        way = self.random.choice(["map", "flat_map", "list"])
        if way == "map":
            return replace(pipe, stream=pipe.stream.map(dict).select(*pipe.columns))
        if way == "list":
            return replace(pipe, stream=pipe.stream.map_batches(list, "list").select(*pipe.columns))
        stream = pipe.stream.flat_map(lambda row: [row, dict(row)]).select(*pipe.columns)
        sql = pipe.sql and f"({pipe.sql}) union all ({pipe.sql})"
        return replace(pipe, stream=stream, rows=[r for r in pipe.rows for _ in "ab"], sql=sql)

    def join(self, pipe):
        other, pairs = self.pipeline(1), []
        for kind in self.random.sample(["km", "s", "d", "c"], 4):
            names = self._column(pipe, kind), self._column(other, kind)
            pairs += [names] if all(names) and (not pairs or self.random.random() < 0.3) else []
        if not pairs or len(pipe.rows) * len(other.rows) > 5000:
            return None
        how = self.random.choice(["inner", "left", "outer", "semi", "anti"])

        def meets(row, theirs):
            return all(row[a] is not None and row[a] == theirs[b] for a, b in pairs)

        columns = pipe.columns + ([] if how in ("semi", "anti") else other.columns)
        blank, rows = dict.fromkeys(columns), []
        for row in pipe.rows:
            found = [theirs for theirs in other.rows if meets(row, theirs)]
            if how in ("semi", "anti"):
                rows += [row] * (bool(found) == (how == "semi"))
            else:
                rows += [row | each for each in found] or [blank | row] * (how != "inner")
        if how == "outer":
            rows += [blank | t for t in other.rows if not any(meets(row, t) for row in pipe.rows)]
        left, right = ([self._by(pair[side]) for pair in pairs] for side in (0, 1))
        # Without `select`, the columns are known only once the rows have been seen.
        theirs = (
            other.stream.map(dict) if other.rows and self.random.random() < 0.5 else other.stream
        )
        ours = pipe.stream.map(dict) if pipe.rows and self.random.random() < 0.5 else pipe.stream
        stream = ours.join(theirs, left, right, how).select(*columns)
        on = " and ".join(f"{a} = {b}" for a, b in pairs)
        kind = "full" if how == "outer" else how
        sql = (
            pipe.sql
            and other.sql
            and f"select * from ({pipe.sql}) {kind} join ({other.sql}) on {on}"
        )
        return Pipe(stream, rows, columns, sql)

    def _groups(self, pipe):
        keys = [
            name for name in pipe.columns if name[0] in KEY_KINDS and self.random.random() < 0.5
        ]
        groups = {}
        for row in pipe.rows:
            groups.setdefault(tuple(row[name] for name in keys), []).append(row)
        return keys, groups

    def aggregate(self, pipe):
        keys, groups = self._groups(pipe)
        groups = groups if keys else {(): pipe.rows}
        rows = [dict(zip(keys, key, strict=True)) for key in groups]
        named, in_sql = {(total := self._name("k")): Count()}, [f"count(*) as {total}"]
        for row, members in zip(rows, groups.values(), strict=True):
            row[total] = len(members)
        for make, takes, gives, model, form in self.random.sample(list(_AGGREGATES.values()), 3):
            if not (name := self._column(pipe, takes)):
                continue
            named[new := self._name(gives or name[0])] = make(self._by(name))
            in_sql.append(form and name[0] != "f" and f"{form.format(name)} as {new}")
            for row, members in zip(rows, groups.values(), strict=True):
                values = [each[name] for each in members if each[name] is not None]
                row[new] = model(values) if values or "count" in (form or "") else None
        sql = (
            pipe.sql
            and all(in_sql)
            and f"select {', '.join(keys + in_sql)} from ({pipe.sql}) group by all"
        )
        return Pipe(
            pipe.stream.group_by(*keys).aggregate(**named), rows, [*keys, *named], sql or None
        )

    def map_groups(self, pipe):
        keys, groups = self._groups(pipe)
        if not (name := self._column(pipe, "ksdif")):
            return None
        rank = self._name("k")

        def ranked(key, rows):
            yield from ({name: row[name], rank: number} for number, row in enumerate(rows))

        by_name = functools.cmp_to_key(functools.partial(_compare, [(name, False)]))
        rows = [r for key, each in groups.items() for r in ranked(key, sorted(each, key=by_name))]
        stream = pipe.stream.group_by(*map(self._by, keys)).map_groups(ranked, self._by(name))
        return Pipe(stream.select(name, rank), rows, [name, rank], None)

    def sort(self, pipe, names=None):
        names = names or self.random.sample(pipe.columns, min(2, len(pipe.columns)))
        order = [(name, self.random.random() < 0.5) for name in names]
        rows = sorted(pipe.rows, key=functools.cmp_to_key(functools.partial(_compare, order)))
        stream = pipe.stream.sort(list(map(self._by, names)), [way for _, way in order])
        return replace(pipe, stream=stream, rows=rows, order=order)

    def limit(self, pipe):
        pipe, count = self.sort(pipe, pipe.columns), self.random.choice([0, 1, 5])
        if self.random.random() < 0.5:  # or it would be planned as a top
            pipe = replace(pipe, stream=pipe.stream.select(*pipe.columns))
        return replace(pipe, stream=pipe.stream.limit(count), rows=pipe.rows[:count], sql=None)

    def distinct(self, pipe):
        if any(is_nan(value) for row in pipe.rows for value in row.values()):
            return None
        rows = list({comparable(row): row for row in pipe.rows}.values())
        stream = (pipe.stream.map(dict) if self.in_python else pipe.stream).distinct()
        sql = pipe.sql and f"select distinct * from ({pipe.sql})"
        return Pipe(stream.select(*pipe.columns), rows, pipe.columns, sql)

    def union(self, pipe):
        other = self.source(pipe.columns)
        sql = pipe.sql and other.sql and f"({pipe.sql}) union all by name ({other.sql})"
        return Pipe(pipe.stream.union(other.stream), pipe.rows + other.rows, pipe.columns, sql)

    def persist(self, pipe):
        return replace(pipe, stream=pipe.stream.partitions(3).persist())
