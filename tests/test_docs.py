"""The manual's examples run."""

import re
from pathlib import Path

import pytest

from gridnode.node.config.loading import load_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("README.md", "{'one': 1, 'fish': 2, 'two': 1}"),
        ("docs/caches.md", "{'bolts': 9}"),
        ("docs/jobs.md", "fish"),
        ("docs/files.md", "['bolt', '5', 'nut', '1']"),
    ],
)
def test_the_first_example_of_a_page(cluster, page, printed):
    assert cluster.script(blocks(page, "python")[0]).stdout == printed + "\n"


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
