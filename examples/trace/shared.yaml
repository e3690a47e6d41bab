# Two teams share the cluster, and either may use all of it.
partitions:
  - name: default
    nodesortpolicy: {type: binpacking}
    queues:
      - name: root
        queues:
          - name: research
          - name: training
