volume-snapshots:
  key: watchkeeper.dev/volume-snapshots
  resource: volumesnapshots.snapshot.storage.k8s.io
  optional: true

volume-snapshot-storage:
  key: watchkeeper.dev/volume-snapshot-storage
  resource: volumesnapshots.snapshot.storage.k8s.io
  optional: true
  # The size is known only once the snapshot has been taken.
  enforcement: Report
  sum: object.?status.?restoreSize.orValue(0)
