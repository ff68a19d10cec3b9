from pathlib import Path

import pytest
from msgspec.structs import astuple

from gridnode.membership.view import Layout
from gridnode.node import ConfigError
from gridnode.node.config.loading import load_config
from gridnode.node.config.model import Config

CONFIGS = Path(__file__).parents[2] / "configs"


@pytest.fixture
def load(tmp_path):
    def from_text(text, **properties):
        (tmp_path / "grid.yaml").write_text(text)
        return load_config(tmp_path / "grid.yaml", properties)

    return from_text


def test_the_shipped_files_and_the_defaults(load):
    assert load_config(CONFIGS / "infinispan.yaml") == load_config(None) == load("") == Config()
    assert load_config(CONFIGS / "single-owner.yaml").settings.layouts == {
        "default": Layout(256, 1)
    }


@pytest.mark.parametrize("spelling", ["cacheContainer", "cache-container", "cache_container"])
def test_spellings_quoted_numbers_and_durations(load, spelling):
    config = load(f"""
        infinispan:
          {spelling}:
            default-cache: my_Cache
            caches:
              my_Cache: {{distributed_cache: {{mode: sync, owners: "3", capacity-factor: 0.5}}}}
              all: {{replicatedCache: }}
          jgroups:
            FD_ALL: {{interval: 250, timeout: "1.5s"}}
    """)
    assert config.settings.layouts == {"my_Cache": Layout(256, 3), "all": Layout(256, 0)}
    assert (config.timing.heartbeat_s, config.timing.failure_timeout_s) == (0.25, 1.5)
    assert config.capacity == 0.5


def test_placeholders_are_filled_and_stay_text(load, monkeypatch):
    monkeypatch.setenv("GRID_PORT", "4000")
    text = """
        infinispan:  # ${unset} in a comment is no matter
          cacheContainer: {transport: {cluster: ${name:fallback}, nodeName: n-${env.UNSET:7}}}
          jgroups: {UDP: {mcast_port: ${env.GRID_PORT:1}}}
    """
    config = load(text)
    assert (config.cluster, config.node_name, config.network.mcast_port) == (
        "fallback",
        "n-7",
        4000,
    )
    assert load(text, name="a, b: {c}").cluster == "a, b: {c}"
    assert "-D typo has no effect" in load(text, typo="1").notes[0]


def test_a_jgroups_stack_loads_and_java_settings_are_reported(load):
    config = load("""
        infinispan:
          threads: {threadFactories: {}}
          cacheContainer: {jmx: {enabled: true}}
          jgroups:
            UDP: {tos: 8, loopback: true, ip_ttl: 2, ucast_recv_buf_size: 20M,
                  ucast_send_buf_size: 640K, mcast_recv_buf_size: "25000000",
                  mcast_send_buf_size: 640000, thread_pool.enabled: true}
            PING: {timeout: 3000}
            FD_SOCK:
            UNICAST2: {}
            pbcast.NAKACK2:
            pbcast.GMS: {print_local_addr: false}
    """)
    network = config.network
    assert (network.tos, network.ip_ttl, network.ucast_recv_buf_size) == (8, 2, 20_000_000)
    assert (config.timing.discovery_s, config.print_address) == (3, False)
    (note,) = config.notes
    assert all(word in note for word in ("no effect", "threads", "jmx", "thread_pool.enabled"))


def test_tcpping_replaces_multicast(load):
    network = load("infinispan: {jgroups: {TCPPING: {initial_hosts: 'a[1], b:2,c'}}}").network
    assert network.initial_hosts == (("a", 1), ("b", 2), ("c", 7800))
    assert (network.multicast, network.bind_port) == (False, 7800)


def cache(options):
    return f"cacheContainer: {{caches: {{default: {{distributedCache: {{{options}}}}}}}}}"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (cache("ownrs: 2"), ["distributedCache.ownrs", "`owners`"]),
        (cache("numOwners: 2"), ["numOwners", "`owners`"]),
        (cache("owners: two"), ["owners", "whole number", "'two'"]),
        (cache("owners: 0"), ["owners", "from 1"]),
        (cache("mode: ASYNC"), ["mode", "SYNC"]),
        (cache("owners: 1, owners: 2"), ["line 1", "twice"]),
        ("cacheContainer: {transport: {clusterName: x}}", ["clusterName", "`cluster`"]),
        ("global: {transport: {clusterName: x}}", ["clusterName", "transport.cluster"]),
        ("cacheContainer: {name: '${a:${b:c}}'}", ["line 1", "nested"]),
        ("cacheContainer: {owners: 2}", ["caches.NAME.distributedCache.owners"]),
        ("cacheContainer: {defaultCache: x, caches: {y: }}", ["defaultCache", "y"]),
        ("jgroups: {FD_AL: {}}", ["`FD_ALL`"]),
        ("jgroups: {FD_ALL: {timeout: 5}}", ["timeout", "a bare number is ms"]),
        ("jgroups: {FD_ALL: {interval: 4s}}", ["timeout", "twice"]),
        ("jgroups: {UDP: {mcast_addr: 10.0.0.1}}", ["mcast_addr", "multicast"]),
        ("jgroups: {UDP: {mcast_port: '${port}'}}", ["-D port="]),
        ("jgroups: [UDP]", ["jgroups", "settings"]),
        ("jgroups: {", ["not valid YAML"]),
        ("jgroups: &a {UDP: *a}", ["too deeply"]),
    ],
)
def test_a_mistake_is_named(load, text, words):
    with pytest.raises(ConfigError) as caught:
        load(f"infinispan: {{{text}}}")
    assert all(word in str(caught.value) for word in ["grid.yaml", *words]), caught.value


def test_the_command_line_shows_no_traceback_and_init_overwrites_nothing(cluster):
    cluster.write("bad.yaml", "infinispan: {cacheContaner: {}}")
    assert "`cacheContainer`" in cluster.fails("--config", "bad.yaml")
    assert "gridnode init" in cluster.fails("status", "--config", "missing.yaml")
    cluster.run("init", "new.yaml")
    assert load_config(cluster.folder / "new.yaml") == Config()
    assert "exists" in cluster.fails("init", "bad.yaml")


@pytest.mark.parametrize("null", ["null", "~", "NULL", ""])
def test_null_asks_for_the_default(tmp_path, null):
    def loaded(key_file, cluster):
        (tmp_path / "a.yaml").write_text(
            "infinispan:\n  cacheContainer:\n    transport:\n"
            f"      keyFile: {key_file}\n      cluster: {cluster}\n  mapReduce: {null}\n"
        )
        config = load_config(tmp_path / "a.yaml")
        return config.key_file, config.cluster

    assert loaded(null, null) == (None, "mapReduceCluster")
    assert loaded("'null'", '"~"') == (str(tmp_path / "null"), "~")


@pytest.mark.parametrize(
    "stacks",
    [
        "{base: {UDP: {mcast_port: 7, ip_ttl: 3}, FD_ALL: {timeout: 9s}}, lan: {@@}}",
        "[{name: base, UDP: {mcast_port: 7, ip_ttl: 3}, FD_ALL: {timeout: 9s}}, {name: lan, @@}]",
    ],
)
def test_the_transport_picks_one_of_the_named_stacks(load, stacks):
    lan = "extends: base, UDP: {ip_ttl: 2}, FD_ALL: {stack.combine: REMOVE}"
    text = f"infinispan:\n  jgroups: {{stacks: {stacks.replace('@@', lan)}}}\n"
    config = load(text + "  cacheContainer: {transport: {stack: lan}}")
    assert (config.network.mcast_port, config.network.ip_ttl) == (7, 2)
    assert config.timing.failure_timeout_s == 5 and not config.notes
    assert "stacks.lan" in load(text).notes[0]
    with pytest.raises(ConfigError, match="not among: base, lan, udp, tcp"):
        load(text + "  cacheContainer: {transport: {stack: wan}}")
    with pytest.raises(ConfigError, match=r"jgroups\.UDP"):
        load("infinispan: {jgroups: {UDP: foo, stacks: {udp: {UDP: {ip_ttl: 1}}}}}")


def test_a_merge_of_several_anchors(load):
    config = load("""
        infinispan:
          cacheContainer:
            caches:
              a: {distributedCache: &a {owners: 3}}
              b: {distributedCache: &b {owners: 1, segments: 8}}
              default: {distributedCache: {<<: [*a, *b]}}
    """)
    assert astuple(config.settings.layouts["default"])[:2] == (8, 3)
