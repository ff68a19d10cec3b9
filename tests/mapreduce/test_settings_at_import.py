"""What an import makes of a setting is right in the job, or an error that names the setting."""

import pytest

CONF = """
import sqlite3
NAME, OTHER, OPTIONS, SEEN = "dev", 1, {"name": "dev"}, []
class Settings:
    name = "dev"
settings = Settings()
def name(): return NAME
def note(what): SEEN.append(what)
def fill(link, name):
    link.execute("create table t(v)")
    link.execute("insert into t values (?)", [name])
    return link
def to(name, path=":memory:"): return fill(sqlite3.connect(path), name)
def read(link): return link.execute("select v from t").fetchone()[0]
"""
HEAD = "import conf, io, os, sqlite3, tempfile, threading\nfrom conf import fill, read, to\n"
LINK = "\ndef q(): return read(c)"
OPAQUE = "c = (each for each in [{}] * 9)\ndef q(): return next(c)"
SCRATCH = "os.path.join(tempfile.mkdtemp({}), 's.db')"
PROD = "conf.NAME = 'prod'"
UNWATCHED = (
    "import sys\nsys.meta_path[:] = [f for f in sys.meta_path if 'Watcher' not in repr(f)]\n"
)


@pytest.fixture
def outcome(project, tmp_path):
    """Of `m.q` in a job, where the script runs `before` and `after` around the import of `m`.

    The imports go unwatched, as those do that come before gridnode's.
    """

    def run(source, before="", after="", job="m.q", **others):
        script = f"{UNWATCHED}import conf\n{before}\nimport m\n{after}\nshow(run({job}))"
        files = {f"{name}.py": HEAD + text for name, text in {"m": source, **others}.items()}
        conf = f"{CONF}FOLDER = {str(tmp_path)!r}\n"
        return project(script, {"conf.py": conf, **files})[0]

    return run


# The module, what the caller sets before it imports that, and the setting that the error names.
MADE_FROM_A_SETTING = {
    "a database in memory": ("c = to(conf.NAME)" + LINK, PROD, "NAME"),
    "by `from`": ("from conf import NAME\nc = to(NAME)" + LINK, PROD, "NAME"),
    "by a function": ("c = to(conf.name())" + LINK, PROD, "NAME"),
    "by `vars`": ("c = to(vars(conf)['NAME'])" + LINK, PROD, "NAME"),
    "an entry": ("c = to(conf.OPTIONS['name'])" + LINK, "conf.OPTIONS['name'] = 'x'", "OPTIONS"),
    "an entry with a default": (
        "c = to(conf.OPTIONS.setdefault('new', 'dev'))" + LINK,
        "conf.OPTIONS['new'] = 'x'",
        "OPTIONS",
    ),
    "an object's": ("c = to(conf.settings.name)" + LINK, "conf.settings.name = 'x'", "settings"),
    "its class's": ("c = to(conf.settings.name)" + LINK, "conf.Settings.name = 'x'", "Settings"),
    "a new one": ("c = to(getattr(conf, 'NEW', 'dev'))" + LINK, "conf.NEW = 'x'", "NEW"),
    "a temporary table": (
        "c = sqlite3.connect('')\nc.execute(f'create temp table t as select {conf.OTHER} v')"
        + LINK,
        "conf.OTHER = 2",
        "OTHER",
    ),
    "a client with the same address": (
        "import http.client\nc = http.client.HTTPSConnection('localhost', timeout=conf.OTHER)\n"
        "def q(): return c.timeout",
        "conf.OTHER = 2",
        "OTHER",
    ),
    "a generator": (OPAQUE.format("conf.NAME"), PROD, "NAME"),
    "a large value": ("c = conf.NAME[0] * (17 << 20)\ndef q(): return c[0]", PROD, "NAME"),
    "a buffer": ("c = io.StringIO(conf.NAME)\ndef q(): return c.getvalue()", PROD, "NAME"),
    "within a table": ("c = {1: to(conf.NAME)}\ndef q(): return read(c[1])", PROD, "NAME"),
}


@pytest.mark.parametrize("case", MADE_FROM_A_SETTING)
def test_what_an_import_made_of_a_changed_setting_is_an_error_that_names_both(outcome, case):
    source, change, setting = MADE_FROM_A_SETTING[case]
    error = outcome(source, change)
    assert "m.c" in error and f"conf.{setting}" in error and "`setup`" in error


def test_a_setting_is_followed_through_what_was_made_of_it(outcome):
    source = "import base\n" + OPAQUE.format("read(base.c)")
    error = outcome(source, PROD, base="c = to(conf.NAME)")
    assert "m.c cannot" in error and "base.c" in error


@pytest.mark.parametrize("job", ["boot.q", "lambda: [m.q, __import__('boot').q][1]()"])
@pytest.mark.parametrize("does", ["m.c = to(conf.NAME)", "m.c.execute(SQL, [conf.NAME])"])
def test_the_import_that_reads_the_setting_may_be_another_modules(outcome, does, job):
    boot = f"import m, late\nconf, SQL = late, 'update t set v = ?'\n{does}\ndef q(): return m.q()"
    after = "import late\nlate.NAME = 'prod'\nimport boot"
    error = outcome("c = to('dev')" + LINK, "", after, job, boot=boot, late="NAME = 'dev'")
    assert "m.c cannot" in error and "late.NAME" in error


def test_an_import_that_finds_a_later_value_than_the_callers_did_is_an_error(outcome):
    job = "lambda: conf.NAME and __import__('m').q()"
    assert "conf.NAME" in outcome("c = to(conf.NAME)" + LINK, "", PROD, job)


# The module, and what the caller does before and after it imports that.
UNAFFECTED = {
    "the same content": ("c = to(conf.NAME)" + LINK, "", PROD),
    "another setting": (OPAQUE.format("conf.name()"), "conf.OTHER = 2", ""),
    "a function that did not run": ("from conf import name\n" + OPAQUE.format("'dev'"), PROD, ""),
    "a copy that shows the default": ("from conf import NAME\n" + OPAQUE.format("NAME"), "", PROD),
    "a registry": ("conf.note(1)\n" + OPAQUE.format("'dev'"), "", "conf.note(2)"),
    "a tool of threads": (
        "conf.NAME\nc = threading.local()\ndef q(): return c and 'dev'",
        PROD,
        "",
    ),
    "a scratch file": (f"c = to('dev', {SCRATCH.format('dir=conf.FOLDER')})" + LINK, "", ""),
    "a scratch file and a setting": (
        f"c = to(conf.NAME, {SCRATCH.format('dir=conf.FOLDER')})" + LINK,
        "",
        PROD,
    ),
    "a file for each process": ("c = to('dev', f'{conf.FOLDER}/{os.getpid()}.db')" + LINK, "", ""),
}


@pytest.mark.parametrize("case", UNAFFECTED)
def test_what_the_import_made_is_used_if_no_setting_can_have_changed_it(outcome, case):
    assert outcome(*UNAFFECTED[case]) == "dev"


def test_a_scratch_file_with_other_content_is_an_error_that_gives_both_paths(outcome, tmp_path):
    source = f"c = to('dev', {SCRATCH.format('dir=conf.FOLDER')})" + LINK
    error = outcome(source, "", "m.c.execute('update t set v = 1')")
    assert "m.c" in error and "content differs" in error
    assert sum(str(path) in error for path in tmp_path.glob("*/s.db")) == 2


def test_a_lasting_file_is_no_stand_in_for_its_copy(outcome, tmp_path):
    """What the job wrote would go to the wrong one."""
    for name in "dev", "prod":
        (tmp_path / name).touch()
    source = "c = sqlite3.connect(f\"{conf.FOLDER}/{os.environ.pop('DB', 'dev')}\")" + LINK
    error = outcome(source, "import os\nos.environ['DB'] = 'prod'")
    assert f"{tmp_path}/dev" in error and f"{tmp_path}/prod" in error


@pytest.mark.parametrize(
    "source",
    [
        "c = to(conf.NEW)" + LINK,
        "from base import q",
        "NEW = conf.NEW\ndef q(): return NEW",
        "NEW = {'prod': 'prod'}[conf.name()]\ndef q(): return NEW",
    ],
)
def test_an_import_that_fails_with_the_defaults_gets_the_callers_settings(outcome, source):
    base = "c = to(conf.NEW)" + LINK
    assert outcome(source, "conf.NEW = conf.NAME = 'prod'", base=base) == "prod"


def test_an_import_that_fails_with_both_names_the_setting(outcome):
    error = outcome(
        "N = 1 / (conf.OTHER - 1)\ndef q(): return N", "conf.OTHER = 2", "conf.OTHER = 1.0"
    )
    assert "import of m" in error and "conf.OTHER" in error and "ZeroDivisionError" in error
