"""A job never reads through another connection than the one that its caller has chosen."""

LINKS = """
import queue, sqlite3, threading
def to(name):
    link = sqlite3.connect(":memory:")
    link.execute(f"create table t as select '{name}'")
    return link
def read(link): return link.execute("select * from t").fetchone()[0]
"""
EAGER = """
c = to("dev")
def use(name):
    global c
    c.close()
    c = to(name)
def configure(name): use(name)
def q(): return read(c)
"""
LAZY = """
c = None
def get(name="dev"):
    global c
    if c is None: c = to(name)
    return c
def use(link):
    global c
    c = link
def q(): return read(get())
"""
HELD = """
class Db:
    def __init__(self, name): self.connect(name)
    def connect(self, name): self.c = to(name)
db = Db("dev")
def q(): return read(db.c)
"""
SINGLE = """
class Db:
    one = None
    def __new__(cls, name="dev"):
        if cls.one is None:
            cls.one = super().__new__(cls)
            cls.one.c = to(name)
        return cls.one
def q(): return read(Db().c)
"""
KEYED = "C = {}\ndef q():\n if 'k' not in C: C['k'] = to('dev')\n return read(C['k'])"
QUEUED = "P = queue.Queue()\ndef q(): return read(to('dev') if P.empty() else P.get())"
LOCAL = "L = threading.local()\ndef q(): return read(getattr(L, 'c', None) or to('dev'))"
LARGE = "T = {}\ndef q(n=17):\n if n not in T: T[n] = bytes(n << 20)\n return 'dev'"
# The module, what the caller does to it as `M`, and what a job reads, or None for an error.
CHOICES = [
    (EAGER, "M.use('prod')", None),
    (EAGER, "def main(): M.configure(name='prod')\nmain()", None),
    (EAGER, "M.c = M.to('prod')", None),
    (EAGER, "import M_prod", None),
    (HELD, "M.db = M.Db('prod')", None),
    (HELD, "M.db.connect('prod')", None),
    (SINGLE, "M.Db('prod')", None),
    (KEYED, "M.C.update(k=M.to('prod'))", None),
    (LAZY, "setattr(M, 'c', M.to('prod'))", None),
    (LAZY, "mock.patch('M.c', M.to('prod')).start()", None),
    (QUEUED, "M.P.put(M.to('prod'))", None),
    (LOCAL, "M.L.c = M.to('prod')", None),
    (EAGER, "def setup(): M.use('prod')", "dev"),
    (EAGER, "import M_prod as M", "prod"),
    (EAGER.replace('to("dev")', "None").replace("c.close()", ""), "import M_prod as M", "prod"),
    (HELD, "other = M.Db('prod'); other.connect('test')", "dev"),
    (SINGLE, "M.q()", "dev"),
    (LARGE, "M.q()", "dev"),
]


def test_a_connection_is_refused_only_if_the_caller_has_chosen_it(project):
    script, files = "from unittest import mock\nseen = []\n", {}
    for number, (source, change, _) in enumerate(CHOICES):
        files[f"m{number}.py"] = LINKS + source
        files[f"m{number}_prod.py"] = f"from m{number} import use, q\nuse('prod')"
        script += f"import M\n{change}\nseen += [run(lambda: M.q())]\n".replace("M", f"m{number}")
    seen = project(script + "show(*seen)", files)
    for (_, change, expected), got in zip(CHOICES, seen, strict=True):
        assert got == expected if expected else "or open it in `setup`" in got, (change, got)


def test_a_setter_that_nothing_calls_makes_no_choice(project):
    script = "import m, os\nos.environ.get('A'), {}.get('A'), m.q()\nshow(run(m.q))"
    assert project(script, {"m.py": LINKS + LAZY}) == ["dev"]


def test_a_connection_that_the_import_opens_must_lead_where_the_callers_does(project, tmp_path):
    source = """
        import http.client, sqlite3, conf
        link, web = sqlite3.connect(conf.PATH), http.client.HTTPSConnection(conf.HOST)
        link.row_factory = lambda cursor, row: "a row"
    """
    script = f"""
        import conf, usual
        from pathlib import Path
        looks = [lambda: usual.link.total_changes, lambda: usual.web.port]
        conf.PATH, conf.HOST = Path("{tmp_path}/prod.db"), "localhost:2"
        import configured
        conf.PATH, conf.HOST = "{tmp_path}/third.db", "localhost:3"
        looks += [lambda: configured.link.total_changes, lambda: configured.web.port]
        show(*map(run, looks))
    """
    conf = f'PATH, HOST = "{tmp_path}/dev.db", "localhost:1"'
    seen = project(script, {"conf.py": conf, "usual.py": source, "configured.py": source})
    assert seen[:2] == [0, 1]
    assert "configured.link cannot" in seen[2] and "conf.PATH" in seen[2]
    assert seen[3] == 2
