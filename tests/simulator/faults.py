"""The faults that strike a run at random, and their mending."""

from gridnode.membership.catalog import Create
from gridnode.membership.standing import is_ready_to_go

from .ambushes import Ambushes
from .world import NEVER_FOUND, Violation

MAX_NODES = 9


class Faults:
    def __init__(self, world):
        self.world, self.random = world, world.random
        self.is_active = True
        self.count = 0
        self._restarted = set()
        kinds = [self.crash, self.restart, self.join, self.leave, self.pause, self.create_cache]
        kinds += [self.split, self.cut_one_way, self.cut_pair, world.heal, world.heal]
        self._ambushes = Ambushes(world, self._may_go, self.create_cache)
        kinds += [self._ambushes.crash_a_voter, self._ambushes.interrupt_a_proposer]
        self._kinds = self.random.sample(kinds, self.random.randint(3, len(kinds)))
        self._mean_gap_s = self.random.choice([0.3, 0.8, 1.5])
        world.loss = self.random.choice([0, 0, 0.02, 0.1, 0.3])
        world.duplication = self.random.choice([0, 0.05, 0.2])
        world.delay_s = self.random.choice([0.001, 0.01, 0.04])
        world.save_s = self.random.choice([0.001, 0.001, 0.01, 0.05])
        self._next()

    def _next(self):
        self.world.after(self.random.expovariate(1 / self._mean_gap_s), None, self._strike)

    def _strike(self):
        if self.is_active and self.world.running():
            self.random.choice(self._kinds)()
            self.count += 1
            self._next()

    def _any(self):
        return self.random.choice(self.world.running())

    def _may_go(self, node):
        others = [n for n in self.world.running() if n is not node and not n.standing.is_leaving]
        return any(other.standing.view for other in others)

    def crash(self):
        if self._may_go(node := self._any()):
            self.world.stop(node)

    def leave(self):
        if self._may_go(node := self._any()):
            self.world.log(f"{node} begins to leave")
            node.leave()

    def restart(self):
        for node in list(self.world.nodes.values()):
            if node.state == "crashed" and node.id not in self._restarted:
                self._restarted.add(node.id)
                self.world.restart(node, NEVER_FOUND)

    def join(self):
        if len(self.world.running()) < MAX_NODES:
            machine = self._any().machine if self.random.random() < 0.4 else None
            capacity = self.random.choice([1, 1, 1, 0, 2])
            self.world.start(machine=machine, initial_size=NEVER_FOUND, capacity=capacity)

    def pause(self):
        self.world.pause(self._any(), self.random.uniform(0.1, 4))

    def create_cache(self):
        node = self._any()
        self.world.after(0, node, node.submit, Create(f"c{self.count}"))

    def _sides(self):
        nodes = self.world.running()
        some = self.random.sample(nodes, self.random.randint(1, max(1, len(nodes) // 2)))
        return some, [node for node in nodes if node not in some]

    def split(self):
        self.world.cut(*self._sides())

    def cut_one_way(self):
        self.world.cut(*self.random.sample(self._sides(), 2), both_ways=False)

    def cut_pair(self):
        self.world.cut([self._any()], [self._any()])

    def mend(self):
        world = self.world
        self.is_active = False
        self._ambushes.call_off()
        world.tally["faults"] = self.count
        world.heal()
        world.loss = world.duplication = 0
        world.delay_s, world.save_s = 0.002, 0.001
        self._keep_hosts_running()

    def end(self):
        """Mend the world. Returns False if every member left, which ends a cluster by design."""
        world = self.world
        self.mend()
        world.run(1)  # a ballot that is under way may yet exclude a node

        def latest():
            return max(world.decided.values(), key=lambda view: view.number)

        def has_live_member():
            return any(world.nodes[node].state == "running" for node in latest().ids)

        world.run(30, lambda: latest().ended or not has_live_member() or world.is_settled())
        if not latest().ended and not has_live_member():
            self.declare_dead(latest())
        if latest().ended or not has_live_member():
            return False
        world.run(30, lambda: latest().ended or (world.is_settled() and not latest().absent))
        return not latest().ended

    def _keep_hosts_running(self):
        """Only a node on the same host can vouch for a death."""
        for node in list(self.world.nodes.values()):
            attended = any(other.machine == node.machine for other in self.world.running())
            if node.state == "crashed" and not attended:
                self.world.restart(node, NEVER_FOUND)
        self.world.after(1, None, self._keep_hosts_running)

    def declare_dead(self, view):
        self.world.run(8)
        for node in self.world.running():
            own = node.standing.view
            if own and own.lineage == view.lineage and not is_ready_to_go(node.standing):
                self.world.log(f"the operator declares {view.names(view.ids)} dead at {node}")
                names = [member.name for member in view.members]
                obstacle = node.declare_dead(*names)
                # It may have missed the last view, and so still await one that has left.
                left = [m.name for m in own.members if self.world.nodes[m.id].state == "left"]
                if obstacle and left:
                    obstacle = node.declare_dead(*left)
                if obstacle:
                    raise Violation(obstacle)
                return
