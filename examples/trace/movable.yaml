# Two teams share the cluster, and research's pods may be moved.
partitions:
  - name: default
    queues:
      - name: root
        queues:
          - {name: research, properties: {moorage.io/movable: "true"}}
          - {name: training}
