apiVersion: v2
name: watchkeeper
description: Names every pod's top-level owner, and gives back quota that Kubernetes leaks or forgets
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.31.0-0"
keywords: [operator, quota, owners, prometheus]
