# One copy of each entry: half the memory, and faster loading.
# A node that is stopped still hands its entries over. One that crashes loses them, and reads and
# jobs then fail until the cache is cleared or `gridnode accept-loss` is run.
infinispan:
  cacheContainer:
    transport:
      cluster: ${infinispan.cluster.name:singleOwnerCluster}
    caches:
      default:
        distributedCache: {mode: SYNC, owners: 1}
  jgroups:
    UDP:
      mcast_port: ${jgroups.udp.mcast_port:45688}
