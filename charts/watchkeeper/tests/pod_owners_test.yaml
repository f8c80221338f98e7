# rules.yaml is the spec of the PrometheusRule that a release named watchkeeper renders with
# prometheusRule.recordPodOwners=true.
rule_files: [rules.yaml]
evaluation_interval: 1m

tests:
  - name: each pod gets the mixin's workload type, once
    interval: 1m
    input_series:
      - series: >-
          watchkeeper_pod_owner_info{job="watchkeeper",instance="b",namespace="shop",pod="web-1",
          owner_kind="Deployment",workload_group="apps",workload_kind="Deployment",workload_name="web"}
        values: 1 1
      - series: >-
          watchkeeper_pod_owner_info{job="watchkeeper",instance="a",namespace="shop",pod="web-1",
          owner_kind="Deployment",workload_group="apps",workload_kind="Deployment",workload_name="web"}
        values: 1 1
      - series: >-
          watchkeeper_pod_owner_info{job="watchkeeper",instance="a",namespace="shop",pod="rs-1",
          owner_kind="ReplicaSet",workload_group="apps",workload_kind="ReplicaSet",workload_name="rs"}
        values: 1 1
      - series: >-
          watchkeeper_pod_owner_info{job="watchkeeper",instance="a",namespace="shop",pod="agent-1",
          owner_kind="DaemonSet",workload_group="apps",workload_kind="DaemonSet",workload_name="agent"}
        values: 1 1
      - series: >-
          watchkeeper_pod_owner_info{job="watchkeeper",instance="a",namespace="shop",pod="db-0",
          owner_kind="Database",workload_group="apps",workload_kind="StatefulSet",workload_name="db"}
        values: 1 1
      - series: >-
          watchkeeper_pod_owner_info{job="watchkeeper",instance="a",namespace="shop",pod="once-1",
          owner_kind="Job",workload_group="batch",workload_kind="Job",workload_name="once"}
        values: 1 1
      - series: >-
          watchkeeper_pod_owner_info{job="watchkeeper",instance="a",namespace="shop",pod="nightly-1",
          owner_kind="CronJob",workload_group="batch",workload_kind="CronJob",workload_name="nightly"}
        values: 1 1
      - series: >-
          watchkeeper_pod_owner_info{job="watchkeeper",instance="a",namespace="shop",pod="kruise-0",
          owner_kind="StatefulSet",workload_group="apps.kruise.io",workload_kind="StatefulSet",workload_name="kruise"}
        values: 1 1
      - series: >-
          watchkeeper_pod_owner_info{job="watchkeeper",instance="a",namespace="shop",pod="bare",
          owner_kind="Pod",workload_group="",workload_kind="Pod",workload_name="bare"}
        values: 1 1
      - series: >-
          watchkeeper_pod_owner_info{job="watchkeeper",instance="a",namespace="shop",pod="static",
          owner_kind="Node",workload_group="",workload_kind="Pod",workload_name="static"}
        values: 1 1
    promql_expr_test:
      - expr: namespace_workload_pod:kube_pod_owner:relabel
        eval_time: 1m
        exp_samples:
          - labels: namespace_workload_pod:kube_pod_owner:relabel{namespace="shop",pod="web-1",workload="web",workload_type="deployment"}
            value: 1
          - labels: namespace_workload_pod:kube_pod_owner:relabel{namespace="shop",pod="rs-1",workload="rs",workload_type="replicaset"}
            value: 1
          - labels: namespace_workload_pod:kube_pod_owner:relabel{namespace="shop",pod="agent-1",workload="agent",workload_type="daemonset"}
            value: 1
          - labels: namespace_workload_pod:kube_pod_owner:relabel{namespace="shop",pod="db-0",workload="db",workload_type="statefulset"}
            value: 1
          - labels: namespace_workload_pod:kube_pod_owner:relabel{namespace="shop",pod="once-1",workload="once",workload_type="job"}
            value: 1
          - labels: namespace_workload_pod:kube_pod_owner:relabel{namespace="shop",pod="nightly-1",workload="nightly",workload_type="CronJob"}
            value: 1
          - labels: namespace_workload_pod:kube_pod_owner:relabel{namespace="shop",pod="kruise-0",workload="kruise",workload_type="StatefulSet"}
            value: 1
          - labels: namespace_workload_pod:kube_pod_owner:relabel{namespace="shop",pod="bare",workload="bare",workload_type="barepod"}
            value: 1
          - labels: namespace_workload_pod:kube_pod_owner:relabel{namespace="shop",pod="static",workload="static",workload_type="staticpod"}
            value: 1

  - name: a pod has one series while the replicas disagree
    interval: 1m
    input_series:
      - series: >-
          watchkeeper_pod_owner_info{job="watchkeeper",instance="a",namespace="shop",pod="web-1",
          owner_kind="Deployment",workload_group="apps",workload_kind="Deployment",workload_name="web"}
        values: 1 1
      - series: >-
          watchkeeper_pod_owner_info{job="watchkeeper",instance="b",namespace="shop",pod="web-1",
          owner_kind="ReplicaSet",workload_group="apps",workload_kind="ReplicaSet",workload_name="web-5d"}
        values: 1 1
    promql_expr_test:
      - expr: count(namespace_workload_pod:kube_pod_owner:relabel)
        eval_time: 0m
        exp_samples: [{labels: "{}", value: 1}]
