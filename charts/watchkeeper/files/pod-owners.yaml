# The mixin's joins fail on a pod with two series, so topk keeps one while replicas disagree.
# The chart replaces __NAME__ with the release's full name.
name: watchkeeper.pod-owners
rules:
  - record: namespace_workload_pod:kube_pod_owner:relabel
    expr: |-
      topk by (cluster, namespace, pod) (1, max by (cluster, namespace, pod, workload, workload_type) (
        label_replace(label_replace(label_replace(label_replace(label_replace(
        label_replace(label_replace(label_replace(label_replace(
          label_join(watchkeeper_pod_owner_info{job="__NAME__"},
            "kinds", "/", "workload_group", "workload_kind", "owner_kind"),
          "workload", "$1", "workload_name", "(.*)"),
          "workload_type", "$1", "workload_kind", "(.*)"),
          "workload_type", "deployment", "kinds", "apps/Deployment/.*"),
          "workload_type", "replicaset", "kinds", "apps/ReplicaSet/.*"),
          "workload_type", "daemonset", "kinds", "apps/DaemonSet/.*"),
          "workload_type", "statefulset", "kinds", "apps/StatefulSet/.*"),
          "workload_type", "job", "kinds", "batch/Job/.*"),
          "workload_type", "barepod", "kinds", "/Pod/.*"),
          "workload_type", "staticpod", "kinds", "/Pod/Node")
      ))
