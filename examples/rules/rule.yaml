apiVersion: watchkeeper.dev/v1
kind: QuotaRule
metadata: {name: bucket-storage}
spec:
  key: example.com/bucket-storage
  resource: buckets.example.com
  where: object.spec.tier != 'scratch'
  sum: object.spec.size
  enforcement: Deny
