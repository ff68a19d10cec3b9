# For clouds and containers. Each node dials the listed hosts, and learns of the others from them.
infinispan:
  cacheContainer:
    transport:
      cluster: listedCluster
      initialClusterSize: ${size:3}
  jgroups:
    TCP:
      bind_addr: ${jgroups.bind_addr:auto}
      bind_port: 7800
    TCPPING:
      # Addresses or DNS names, as in:  -D hosts=grid1,grid2
      initial_hosts: ${hosts}
