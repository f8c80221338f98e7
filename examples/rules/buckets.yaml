apiVersion: example.com/v1
kind: Bucket
metadata: {name: images, namespace: shop}
spec: {tier: standard, size: 100Gi}
---
apiVersion: example.com/v1
kind: Bucket
metadata: {name: tmp, namespace: shop}
spec: {tier: scratch, size: 1Ti}
---
# It has no size, so the rule cannot count it.
apiVersion: example.com/v1
kind: Bucket
metadata: {name: logs, namespace: shop}
spec: {tier: standard}
