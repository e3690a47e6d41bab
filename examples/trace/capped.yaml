# The same, with small jobs held to three nodes' worth of GPUs.
partitions:
  - name: default
    nodesortpolicy: {type: binpacking}
    queues:
      - name: root
        queues:
          - name: research
            resources: {max: {nvidia.com/gpu: 24}}
          - name: training
