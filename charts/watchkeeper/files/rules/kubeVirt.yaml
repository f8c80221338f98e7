# Instances are counted and not VirtualMachines, as only an instance has the sizes of its instancetype written out.
kubevirt-cpus:
  key: watchkeeper.dev/vm-cpus
  resource: virtualmachineinstances.kubevirt.io
  optional: true
  where: &running "!(object.?status.?phase.orValue('') in ['Succeeded', 'Failed'])"
  # A part that is absent or 0 is 1. With none, KubeVirt fills them in from the CPU limit or request before this rule runs.
  sum: |-
    math.greatest(1, object.spec.domain.?cpu.?sockets.orValue(1))
    * math.greatest(1, object.spec.domain.?cpu.?cores.orValue(1))
    * math.greatest(1, object.spec.domain.?cpu.?threads.orValue(1))

kubevirt-memory:
  key: watchkeeper.dev/vm-memory
  resource: virtualmachineinstances.kubevirt.io
  optional: true
  where: *running
  # The guest has the first of these that is not 0.
  sum: |-
    [
      ?object.spec.domain.?memory.?guest,
      ?object.spec.domain.?resources.?requests.?memory,
      ?object.spec.domain.?resources.?limits.?memory,
      ?object.spec.domain.?memory.?hugepages.?pageSize
    ].filter(amount, quantity(amount).isGreaterThan(quantity(0)))[0]
