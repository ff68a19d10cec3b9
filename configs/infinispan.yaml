# A gridnode cluster on this host. Start a node with:  gridnode --config infinispan.yaml
# Every setting is optional, and shown with its default. docs/configuration.md lists them all.
# ${name:default} is filled in from `-D name=value`, and ${env.NAME:default} from the environment.
infinispan:
  cacheContainer:
    defaultCache: default
    transport:
      # Nodes with the same cluster name, key and multicast group find each other.
      cluster: ${infinispan.cluster.name:mapReduceCluster}
      # Whoever holds the key can run code on the nodes. Copy it to each host, with mode 600.
      # keyFile: ~/.config/gridnode/cluster.key
    persistence:
      # Data outlives the cluster. `gridnode wipe` deletes what this host stores of it.
      enabled: true
      # path: ~/.local/share/gridnode
    caches:
      # Caches that are not listed here take the settings of the default cache.
      default:
        distributedCache:
          mode: SYNC
          owners: 2       # copies of each entry; with two, any one node may die
          segments: 256   # the units in which entries are spread, moved and mapped
  jgroups:
    UDP:
      # Loopback keeps the cluster on this host. For a LAN give an address, an interface's name,
      # a network such as 192.168.1.0/24, or auto.
      bind_addr: ${jgroups.bind_addr:127.0.0.1}
      mcast_addr: ${jgroups.udp.mcast_addr:228.11.11.11}
      mcast_port: ${jgroups.udp.mcast_port:45688}
    FD_ALL:
      interval: 500ms     # between heartbeats
      timeout: 5s         # of silence, before a node is excluded
