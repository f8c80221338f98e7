apiVersion: watchkeeper.dev/v1
kind: FollowSet
metadata:
  name: shop
spec:
  namespaces:
    include: [shop]
  presets: [Workloads]
  resources:
    - resource: services
      labelSelector: app in (web, api)
  owners: {}
  quota:
    mode: Replenish
---
apiVersion: watchkeeper.dev/v1
kind: QuotaRule
metadata:
  name: bucket-storage
spec:
  key: example.com/bucket-storage
  resource: buckets.example.com
  where: object.spec.tier != 'scratch'
  sum: object.spec.size
  enforcement: Deny
