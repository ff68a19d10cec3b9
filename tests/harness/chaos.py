"""Real nodes on hosts of their own, under load and jobs, through one fault after another."""

import argparse
import contextlib
import itertools
import random
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

from gridnode.mapreduce import MapReduceTask
from gridnode.node import DataLostError, GridError, OutcomeUnknownError
from simulator.history import Event, is_linearizable

from . import damage
from .cluster import Cluster
from .hosts import Lan, missing_requirement
from .waiting import wait_until

NAMES = "ABCDE"
RECORDS = 400
FAILURE_TIMEOUT_S = 1.5


class Load:
    """Callers on every host. Three keys at a time are fought over; each round has new ones."""

    def __init__(self, cluster, seed):
        self.histories, self.acknowledged, self.tally = defaultdict(list), {}, Counter()
        self.round = 0
        self.stop = threading.Event()
        self._cluster, self._seed = cluster, seed
        self._values = itertools.count(1)

    def use_cache(self, node):
        source, seen = random.Random(f"{self._seed}{node.name}"), {}
        with node.host.entered():
            cache = self._cluster.connect(node.name, node.host).get_cache()
            while not self.stop.wait(source.uniform(0, 0.04)):
                value = next(self._values)
                key = f"{self.round}-{source.randrange(3)}"
                kind = source.choice(["get", "get", "put", "swap", "swap", "remove"])
                written = value if kind in ("put", "swap") else None
                event = Event(kind, time.monotonic(), written, seen.get(key))
                if self._perform(cache, key, event):
                    seen[key] = event.result if kind == "get" else written
                with contextlib.suppress(GridError):
                    cache[value] = -value
                    self.acknowledged[value] = -value

    def _perform(self, cache, key, event):
        try:
            if event.kind == "get":
                event.result = cache.get(key)
            elif event.kind == "put":
                event.result = cache.put(key, event.value)
            elif event.kind == "remove":
                event.result = cache.remove(key)
            elif event.expected is None:
                event.result = cache.put_if_absent(key, event.value)
            else:
                event.result = cache.replace(key, event.expected, event.value)
        except DataLostError:
            raise
        except GridError as error:
            self.tally[f"operations that ended in {type(error).__name__}"] += 1
            if isinstance(error, OutcomeUnknownError):
                self.histories[key].append(event)
            return False
        event.ended = time.monotonic()
        self.histories[key].append(event)
        self.tally["operations"] += 1
        return True

    def run_jobs(self, node):
        def mapper(key, number):
            time.sleep(0.004)
            yield random.randrange(30), number  # so that mixing two attempts cannot go unseen

        with node.host.entered():
            cache = self._cluster.connect(node.name, node.host).get_cache("input")
            for distribute in itertools.cycle([True, False]):
                if self.stop.wait(0.05):
                    return
                task = MapReduceTask(cache, distribute).mapped_with(mapper)
                try:
                    groups = task.reduced_with(lambda key, numbers: list(numbers)).execute()
                except DataLostError:
                    raise
                except GridError as error:
                    self.tally[f"jobs that ended in {type(error).__name__}"] += 1
                    continue
                assert sorted(itertools.chain(*groups.values())) == list(range(RECORDS))
                assert task.counters["gridnode.map_input_records"] == RECORDS
                self.tally["exact jobs"] += 1


class Faults:
    """Two owners outlive one death at a time, so the cluster is safe again before each fault."""

    def __init__(self, cluster, lan, seed, is_persistent):
        self._cluster, self._lan, self._random = cluster, lan, random.Random(seed)
        kinds = [self.kill, self.freeze, self.split, self.cut_one_way, self.lose_packets]
        kinds += [self.kill_worker, self.kill_in_a_split]
        if is_persistent:
            ours = [self.kill_all, self.damage_a_file, self.shut_down, self.kill_some_in_a_split]
            kinds = [*ours, self.wipe, self.bring_back_a_copy, self.kill_during_a_repair, *kinds]
        self.kinds = itertools.cycle(kinds)

    def _some(self, count=1):
        return self._random.sample(list(self._cluster.nodes.values()), count)

    def _let_it_last(self):
        time.sleep(self._random.uniform(0.2, 2 * FAILURE_TIMEOUT_S))

    def kill(self):
        (node,) = self._some()
        node.kill()
        self._let_it_last()
        self._cluster.start(node.name, host=node.host)

    def kill_worker(self):
        for worker in self._some()[0].workers():
            worker.kill()

    def freeze(self):
        (node,) = self._some()
        node.signal(signal.SIGSTOP)
        self._let_it_last()
        node.signal(signal.SIGCONT)

    def split(self, both_ways=True, meanwhile=None):
        self._lan.cut(
            [node.host for node in self._some(self._random.randint(1, 2))], None, both_ways
        )
        (meanwhile or self._let_it_last)()
        self._lan.heal()

    def cut_one_way(self):
        self.split(both_ways=False)

    def kill_in_a_split(self):
        self.split(meanwhile=self.kill)

    def lose_packets(self):
        self._lan.lose(20)
        self._let_it_last()
        self._lan.lose(0)

    # With persistence

    def _start_again(self, nodes):
        for node in self._random.sample(nodes, len(nodes)):
            self._cluster.start(node.name, host=node.host)
            time.sleep(self._random.choice([0, 0, 0.3, 1]))

    def _folder(self, node):
        return self._cluster.data_folder(node.name, node.host)

    def kill_all(self, meanwhile=lambda node: None):
        nodes = self._some(len(NAMES))
        for node in nodes:
            node.kill()
        meanwhile(nodes[0])
        self._start_again(nodes)

    def damage_a_file(self):
        self.kill_all(lambda node: damage.harm_a_file(self._folder(node), self._random))

    def wipe(self):
        self.kill_all(lambda node: shutil.rmtree(self._folder(node)))

    def shut_down(self):
        self._cluster.shut_down(self._some()[0].host)
        self._start_again(self._some(len(NAMES)))

    def kill_some_in_a_split(self):
        def kill_some():
            for node in (nodes := self._some(self._random.randint(2, 4))):
                node.kill()
            self._let_it_last()
            self._start_again(nodes)

        self.split(meanwhile=kill_some)

    def bring_back_a_copy(self):
        (node,), copy = self._some(), self._cluster.folder / "copy"
        node.signal(signal.SIGSTOP)
        shutil.copytree(self._folder(node), copy)
        node.signal(signal.SIGCONT)
        self._let_it_last()
        self.kill_all(lambda _: damage.put_in_place(copy, self._folder(node)))
        shutil.rmtree(copy)

    def kill_during_a_repair(self):
        self.damage_a_file()
        self._let_it_last()
        self.kill_all()


def run_chaos(folder, lan, count, seed, is_persistent, say=lambda text: None):
    detection = {"FD_ALL": {"interval": "200ms", "timeout": f"{FAILURE_TIMEOUT_S}s"}}
    with Cluster(folder, jgroups=detection, persistent=is_persistent) as cluster:
        hosts = lan.add(len(NAMES))
        nodes = cluster.form(NAMES, hosts)
        cluster.connect(host=hosts[0]).get_cache("input").put_all(enumerate(range(RECORDS)))
        load, faults = Load(cluster, seed), Faults(cluster, lan, seed, is_persistent)
        with ThreadPoolExecutor(len(nodes) + 1) as threads:
            callers = [threads.submit(load.use_cache, node) for node in nodes]
            callers.append(threads.submit(load.run_jobs, nodes[0]))
            try:
                wait_until(lambda: load.tally["exact jobs"])
                for load.round, fault in zip(range(1, count + 1), faults.kinds, strict=False):
                    say(f"fault {load.round}: {fault.__name__}")
                    fault()
                    cluster.wait(len(NAMES), host=hosts[0])
                    load.tally["faults"] += 1
                    if any(caller.done() for caller in callers):
                        break
            finally:
                load.stop.set()
        for caller in callers:
            caller.result()
        with hosts[0].entered():
            final = dict(cluster.connect(host=hosts[0]).get_cache().items())
        assert {key: final.get(key) for key in load.acknowledged} == load.acknowledged
        for key, history in load.histories.items():
            last = Event("get", time.monotonic(), result=final.get(key), ended=time.monotonic())
            assert is_linearizable([*history, last]), (key, history)
        return load.tally + Counter({"acknowledged writes found": len(load.acknowledged)})


def main():
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-persistence", action="store_true")
    options = parser.parse_args()
    if reason := missing_requirement():
        sys.exit(f"scripts/chaos {reason}")
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Lan()) as lan:
        tally = run_chaos(
            folder,
            lan,
            options.faults,
            options.seed,
            not options.no_persistence,
            lambda text: print(text, flush=True),
        )
    for name, count in sorted(tally.items()):
        print(f"{count:>10,} {name}")


if __name__ == "__main__":
    main()
