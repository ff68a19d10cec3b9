"""The manual's examples run."""

import contextlib
import os
import re
import signal
import sys
from collections import Counter
from pathlib import Path

import pyarrow.parquet
import pytest

import gridnode.mapreduce
import gridnode.node
from gridnode.membership.view import Bound
from gridnode.node.config.loading import load_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("docs/streams.md", "[{'carrier': 'AA', 'n': 2, 'paid': 200}]"),
        ("docs/caches.md", "{'bolts': 9}"),
        ("docs/jobs.md", "fish"),
        ("docs/files.md", "['bolt', '5', 'nut', '1']"),
    ],
)
def test_the_first_example_of_a_page(cluster, page, printed):
    assert cluster.script(blocks(page, "python")[0]).stdout == printed + "\n"


@pytest.mark.parametrize(
    "recipe", blocks("docs/live.md", "python"), ids=["limiter", "mirror", "sweep"]
)
def test_a_recipe_prints_what_it_says(cluster, recipe):
    assert cluster.script(recipe).stdout == recipe.rpartition("  # ")[2]


def test_the_readmes_examples(cluster):
    for name in ("flights", "tickets"):
        (cluster.folder / name).mkdir()
    (cluster.folder / "flights/a.csv").write_text("flight,carrier,delay\n1,AA,20\n2,UA,3\n")
    tickets = pyarrow.table({"flight": [1, 1, 2], "price": [5, 6, 7]})
    pyarrow.parquet.write_table(tickets, cluster.folder / "tickets/a.parquet")
    assert cluster.script("".join(blocks("README.md", "python"))).stdout.splitlines() == [
        "[{'carrier': 'AA', 'n': 2, 'paid': 11}]",
        "{'one': 1, 'fish': 2, 'two': 1}",
    ]


def test_the_incremental_example(cluster):
    cluster.write("logs/a.log", "one")
    cluster.write("logs/b.log", "two")
    assert cluster.script(blocks("docs/incremental.md", "python")[0]).stdout == "2 0\n0 2\n"


def test_the_pipeline(trio):
    job = trio.write("delays.py", blocks("docs/streams.md", "python")[1])
    flights = trio.write("flights.csv", "carrier,delay\nUA,\nAA,20\nAA,45\n")
    assert trio.run("submit", job, "--input", flights).stdout == "carrier\tdelay\nAA\t32.5\nUA\t\n"


def test_the_unit_test(cluster):
    assert (
        cluster.script(blocks("docs/files.md", "python")[1] + "print('passed')").stdout
        == "passed\n"
    )


def test_the_job_file(trio, new_cache):
    job = trio.write("lengths.py", blocks("docs/jobs.md", "python")[1])
    assert trio.run("submit", job, "--cache", new_cache({1: "ab", 2: "cd"}).name).stdout == "2\t2\n"


def test_the_configuration(cluster):
    config = load_config(cluster.write("hosts.yaml", blocks("docs/operations.md", "yaml")[0]))
    assert config.network.initial_hosts == (("grid1", 7800), ("grid2", 7800))
    config = load_config(cluster.write("pages.yaml", blocks("docs/live.md", "yaml")[0]))
    assert config.settings.bounds == {"pages": Bound(10000, is_in_bytes=False, evicts=True)}


def run_shell(cluster, host, commands):
    """As a user with a home folder of their own, and this environment's gridnode on the PATH."""
    home = str(cluster.home(host))
    env = dict.fromkeys(
        ["GRIDNODE_CONFIG", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_DATA_HOME"], ""
    )
    env |= {"HOME": home, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with (cluster.folder / "stdout").open("w+") as stdout:
        shell = cluster.spawn(["bash", "-ec", commands], host, env, cwd=home, stdout=stdout)
        try:
            assert shell.wait() == 0
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        stdout.seek(0)
        return stdout.read()


def test_the_readmes_commands(cluster, lan):
    (host,) = lan.add(1)
    commands = f"cp -r {ROOT}/README.md {ROOT}/docs .\n" + "".join(blocks("README.md", "sh")[1:])
    printed = run_shell(cluster, host, commands + "kill %1; wait")
    word, count = Counter((ROOT / "README.md").read_text().split()).most_common(1)[0]
    assert f"{word}\t{count}\n" in printed and (cluster.home(host) / "counts/_SUCCESS").exists()
    assert "\nmore\t" in (cluster.home(host) / "counts.tsv").read_text()


def test_the_tutorial(cluster, lan):
    here, *others = lan.add(3)
    stand_ins = "".join(
        f"net_grid{n}={host.path} home_grid{n}={cluster.home(host)}\n"
        for n, host in enumerate(others, 2)
    )
    stand_ins += """
        ssh() {
            local net=net_$1 home=home_$1; shift
            (cd ${!home}; HOME=${!home} GRIDNODE_CONFIG= nsenter --net=${!net} bash -c "$*")
        }
        scp() { local to=${!#}; local home=home_${to%%:*}; cp "${@:1:$#-1}" ${!home}/${to#*:}; }
    """
    printed = run_shell(cluster, here, stand_ins + "".join(blocks("docs/tutorial.md", "sh")))
    assert printed.count('3\t["one", "red", "two"]\n') == 3
    assert printed.count("fish\t4\nblue\t1\n") == 2
    assert "['blue fish', 'one fish', 'red fish', 'two fish']" in printed
    assert all(host.address in printed for host in others)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[`,.?]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_source_files_that_it_names_exist(page):
    root = Path(__file__).parents[1]
    folders = "transport", "membership", "mapreduce", "node", "scripts", "tests"
    files = [str(path) for folder in folders for path in (root / folder).rglob("*.py")]
    for name in re.findall(r"`([a-z_]+/[a-z_/]+\.py)`", page.read_text()):
        assert any(file.endswith(f"/{name}") for file in files), name


@pytest.mark.parametrize("package", [gridnode.node, gridnode.mapreduce])
def test_help_shows_every_public_name(package):
    assert set(package.__all__) <= set(dir(package))
