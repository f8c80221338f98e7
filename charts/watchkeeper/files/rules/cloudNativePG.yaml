cnpg-storage:
  key: watchkeeper.dev/cnpg-storage
  resource: clusters.postgresql.cnpg.io
  optional: true
  # Every instance has each volume. `size` wins over the template. CloudNativePG admits a negative size, which must not
  # pay for another volume.
  sum: |-
    ([object.spec.storage, ?object.spec.?walStorage] + object.spec.?tablespaces.orValue([]).map(t, t.storage))
      .map(volume, quantity(volume.?size.orValue('') != '' ? volume.size : volume.pvcTemplate.resources.requests.storage))
      .filter(amount, amount.isGreaterThan(quantity(0)))
      .sum() * object.spec.?instances.orValue(1)
