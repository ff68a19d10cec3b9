import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import msgspec
import psutil
import yaml

from gridnode.node import CacheManager
from gridnode.node.cli.operate import status_of, wait_for_nodes
from gridnode.transport.errors import NoClusterError

from .waiting import wait_until

GRIDNODE = [sys.executable, "-P", "-m", "gridnode.node"]
BRISK = {"FD_ALL": {"interval": "200ms", "timeout": "2s"}}


class NodeProcess:
    def __init__(self, cluster, name, host, arguments, env):
        self.name, self.host = name, host
        self._log = cluster.folder / f"{name}-{os.urandom(3).hex()}.log"
        with self._log.open("w") as log:
            command = [*cluster.node_command, "--name", name, *arguments]
            self.process = cluster.spawn(command, host, env=env, stdout=log, stderr=log)
        self.pid = self.process.pid

    @property
    def log(self):
        return self._log.read_text()

    def wait_for_log(self, text):
        wait_until(lambda: text in self.log, what=f"{text!r} in the log of {self.name}")

    def workers(self):
        return psutil.Process(self.pid).children()

    def signal(self, number):
        self.process.send_signal(number)

    def stop(self):
        self.signal(signal.SIGTERM)
        return self.process.wait(60)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.process.wait()


class Cluster:
    """With its own name, key and folders. A `host` is one from `hosts.Lan`."""

    def __init__(
        self,
        folder,
        *,
        cache=None,
        container=None,
        transport=None,
        jgroups=None,
        jobs=None,
        persistent=False,
    ):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        self.nodes = {}
        self.node_command = GRIDNODE
        self._processes, self._all_nodes, self._managers = [], [], []
        identity = {"cluster": f"test-{os.urandom(4).hex()}", "keyFile": "cluster.key"}
        self.settings = {
            "cacheContainer": {
                "transport": identity | (transport or {}),
                "caches": {"default": {"distributedCache": cache or {}}},
                "persistence": {"enabled": persistent},
                **(container or {}),
            },
            "mapReduce": {"workers": 1, **(jobs or {})},
            "jgroups": {"UDP": {"bind_addr": "${bind:127.0.0.1}"}, **(jgroups or {})},
        }
        self.config = self.write_config("infinispan.yaml")

    def write_config(self, name):
        (self.folder / name).write_text(yaml.safe_dump({"infinispan": self.settings}))
        return self.folder / name

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        for manager in self._managers:
            manager.stop()
        for process in self._processes:
            process.kill()
            with process:
                pass
        if failure or "PYTEST_CURRENT_TEST" in os.environ:  # pytest shows it on failure only
            for node in self._all_nodes[-10:]:
                print(f"--- {node.name}\n{node.log[-3000:]}")
        for node in self._all_nodes:
            assert "Traceback" not in node.log, node.log[-5000:]

    def home(self, host=None):
        home = self.folder / (host.name if host else "home")
        home.mkdir(exist_ok=True)
        return home

    def spawn(self, command, host=None, env=None, **options):
        home = str(self.home(host))
        own = {"GRIDNODE_CONFIG": str(self.config), "TMPDIR": home}
        own |= dict.fromkeys(["XDG_STATE_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"], home)
        with host.entered() if host else contextlib.nullcontext():
            process = subprocess.Popen(
                [str(part) for part in command],
                env=os.environ | own | (env or {}),
                text=True,
                **{"cwd": self.folder, "start_new_session": True, **options},
            )
        self._processes.append(process)
        return process

    def _bind(self, host):
        return ["-D", f"bind={host.address}"] if host else []

    def start(self, name, *arguments, host=None, env=None):
        node = NodeProcess(self, name, host, [*self._bind(host), *arguments], env)
        self.nodes[name] = node
        self._all_nodes.append(node)
        return node

    def form(self, names, hosts=None):
        """Nodes in order of seniority, once all is safe."""
        for index, name in enumerate(names):
            host = hosts[index] if hosts else None
            self.start(name, host=host, env={"PYTHONHASHSEED": str(index + 1)})
        members = self.wait(len(names), host=hosts[0] if hosts else None)["members"]
        return [self.nodes[member["name"]] for member in members]

    def kill_all(self):
        """No node outlives another."""
        for node in self.nodes.values():
            node.signal(signal.SIGSTOP)
        for node in self.nodes.values():
            node.kill()

    def restart_all(self):
        self.kill_all()
        return self.form(list(self.nodes))

    def shut_down(self, host=None):
        self.run("shutdown", host=host)
        assert {node.process.wait(30) for node in self.nodes.values()} <= {0, -signal.SIGKILL}

    def data_folder(self, name="", host=None):
        cluster = self.settings["cacheContainer"]["transport"]["cluster"]
        return self.home(host) / "gridnode" / cluster / name

    def _finish(self, command, host, check):
        process = self.spawn(command, host, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        out, err = process.communicate(timeout=100)
        assert not check or process.returncode == 0, err
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def run(self, *arguments, host=None, check=True):
        return self._finish([*GRIDNODE, *arguments, *self._bind(host)], host, check)

    def fails(self, *arguments, host=None):
        """The command's complaint."""
        result = self.run(*arguments, host=host, check=False)
        assert result.returncode != 0 and result.stdout == ""
        assert "Traceback (most" not in result.stderr
        return result.stderr

    def write(self, name, source):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source).lstrip("\n"))
        return path

    def script(self, source, name="script.py", check=True):
        return self._finish([sys.executable, self.write(name, source)], None, check)

    def status(self, *arguments, host=None, count=None):
        """As `status --json` prints it. As a rule it is got in this process, to save time."""
        if arguments and (arguments[0] != "--node" or len(arguments) > 2):
            arguments += ("--wait-nodes", count) if count else ()
            return json.loads(self.run("status", "--json", *arguments, host=host).stdout)
        properties, deadline = {"bind": host.address} if host else {}, time.monotonic() + 60

        def report():
            with (
                contextlib.suppress(*[NoClusterError] if count else []),
                CacheManager.connect(self.config, *arguments[1:], properties=properties) as manager,
            ):
                return wait_for_nodes(manager, count, deadline) if count else status_of(manager)

        with host.entered() if host else contextlib.nullcontext():
            return msgspec.json.decode(msgspec.json.encode(wait_until(report, 60)))

    def wait(self, count, *arguments, host=None):
        return self.status(*arguments, host=host, count=count)

    def connect(self, node=None, host=None):
        properties = {"bind": host.address} if host else {}
        with host.entered() if host else contextlib.nullcontext():
            self._managers.append(CacheManager.connect(self.config, node, properties=properties))
        return self._managers[-1]
