"""A user's folder of modules, and nodes that can and that cannot see it."""

import json
import os
import subprocess
import textwrap

import pytest

from .cluster import GRIDNODE, Cluster

PRELUDE = """
import json, sys
from gridnode.mapreduce import *
from gridnode.node import CacheManager

def run(look, runner=None):
    cache = (runner or CacheManager.connect()).get_cache()
    cache[0] = 0
    task = MapReduceTask(cache).mapped_with(lambda key, value: [(0, look())])
    try:
        return task.reduced_with(lambda key, values: next(values)).execute()[0]
    except JobError as error:
        return str(error).partition("\\n")[0]

def show(*results):
    print(json.dumps(results))
"""


@pytest.fixture(scope="module", params=["same host", "other host"])
def project_cluster(request, tmp_path_factory, own_folders):
    with Cluster(tmp_path_factory.mktemp("modules")) as cluster:
        (cluster.folder / "user").mkdir()
        if request.param == "other host":
            hide = 'mount -t tmpfs none user && exec "$@"'
            cluster.node_command = ["unshare", "--mount", "sh", "-c", hide, "sh", *GRIDNODE]
            if subprocess.run([*cluster.node_command[:6], "true"], cwd=cluster.folder).returncode:
                (pytest.fail if "CI" in os.environ else pytest.skip)("needs root, to hide a folder")
        cluster.form("A")
        yield cluster


@pytest.fixture
def project(project_cluster):
    grid = project_cluster
    folder = f"user/{os.urandom(4).hex()}"

    def run(script, files):
        for name, source in files.items():
            grid.write(f"{folder}/{name}", source)
        output = grid.script(PRELUDE + textwrap.dedent(script), f"{folder}/main.py").stdout
        return json.loads(output)

    run.folder = grid.folder / folder
    run.folder.mkdir()
    return run
