"""An import finds a setting in the worker as it found it in the caller."""

import sqlite3
from contextlib import closing

import pytest

CONF = "DB, TOKEN, LEVEL, DEBUG = FOLDER + '/dev', 'dev', 'WARNING', False\nS = {'db': DB}"
HEAD = "import conf, csv, logging, os, sqlite3\n"
READ = "\ndef q(): return str(c.execute('select v from t').fetchone()[0])"
OPEN = "c = sqlite3.connect(conf.DB)\n"
# The module, the change, and the answers if that comes before its import, and after.
CASES = {
    "a pragma": (
        OPEN + "c.execute(f'pragma case_sensitive_like={int(conf.DEBUG)}')\n"
        "def q(): return c.execute('select v like ? from t', ['DEV']).fetchone()[0]",
        "conf.DEBUG = True",
        [0, 1],
    ),
    "a text factory": (
        OPEN + "if conf.DEBUG: c.text_factory = bytes" + READ,
        "conf.DEBUG = True",
        ["b'dev'", "dev"],
    ),
    "a logger": (
        "log = logging.getLogger(__name__)\nlog.setLevel(conf.LEVEL)\ndef q(): return log.level",
        "conf.LEVEL = 'DEBUG'",
        [10, 30],
    ),
    "a dialect": (
        "csv.register_dialect(__name__, delimiter=';' if conf.DEBUG else ',')\n"
        "def q(): return csv.get_dialect(__name__).delimiter",
        "conf.DEBUG = True",
        [";", ","],
    ),
    "the environment": (
        "os.environ[__name__] = conf.TOKEN\ndef q(): return os.environ[__name__]",
        "conf.TOKEN = 'prod'",
        ["prod", "dev"],
    ),
    "a file": (OPEN + READ, "conf.DB = conf.FOLDER + '/prod'", ["prod", "dev"]),
    "a file within an object": (
        "class Store:\n def __init__(self, path): self.c = sqlite3.connect(path)\n"
        "store = Store(conf.S['db'])" + READ.replace("c.execute", "store.c.execute"),
        "conf.S['db'] = conf.FOLDER + '/prod'",
        ["prod", "dev"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_an_import_finds_a_change_only_if_that_came_first(project, tmp_path, case):
    for name in "dev", "prod":
        with closing(sqlite3.connect(tmp_path / name)) as link:
            link.execute(f"create table t as select '{name}' v")
    source, change, (after_it, before_it) = CASES[case]
    files = {
        "conf.py": f"FOLDER = {str(tmp_path)!r}\n{CONF}",
        "early.py": HEAD + source,
        "late.py": f"import conf, early\n{HEAD}{source}\ndef both(): return [q(), early.q()]",
    }
    script = f"import conf, early\n{change}\nimport late\n"
    script += "show(run(late.q), run(early.q), run(late.both))"
    assert project(script, files) == [after_it, before_it, [after_it, before_it]]


def test_what_an_inner_import_assigns_is_not_overridden(project):
    files = {
        "conf.py": "LEVEL = 10",
        "boot.py": "import conf\nconf.LEVEL = 40",
        "m.py": f"{HEAD}import boot\nlogging.getLogger('m').setLevel(conf.LEVEL)\n"
        "def q(): return logging.getLogger('m').level",
    }
    script = "import conf\nconf.LEVEL = 20\nimport m\nconf.LEVEL = 20\nshow(run(m.q))"
    assert project(script, files) == [40]


def test_a_scratch_folder_that_a_module_makes_is_not_lent(project, tmp_path):
    files = {
        "conf.py": f"import tempfile\nTMP = tempfile.mkdtemp(dir={str(tmp_path)!r})",
        "m.py": f"{HEAD}with open(conf.TMP + '/log', 'a') as log: log.write('x')\ndel log\n"
        "def q(): return open(conf.TMP + '/log').read()",
    }
    assert project("import conf, m\nshow(run(m.q))", files) == ["x"]
