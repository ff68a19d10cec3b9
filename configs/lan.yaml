# Three hosts on one network. Give each this file and the same cluster key.
infinispan:
  cacheContainer:
    transport:
      cluster: lanCluster
      # No cluster is founded until this many nodes hear each other.
      initialClusterSize: ${size:3}
  jgroups:
    UDP:
      bind_addr: ${jgroups.bind_addr:auto}   # or eth0, or 192.168.1.0/24
      bind_port: 7800                        # TCP; open it in firewalls, with UDP 45688
      port_range: 10                         # for more nodes on one host
  console:
    port: 7900
    portRange: 10
