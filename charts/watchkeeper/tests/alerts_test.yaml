# rules.yaml is the spec of the PrometheusRule that a release named watchkeeper renders.
rule_files: [rules.yaml]
evaluation_interval: 1m

tests:
  - name: a cluster is down only when no replica reaches it, and then raises no other alert
    interval: 1m
    input_series:
      - {series: 'watchkeeper_cluster_up{job="watchkeeper",instance="a",cluster="eu"}', values: 0+0x30}
      - {series: 'watchkeeper_cluster_up{job="watchkeeper",instance="b",cluster="eu"}', values: 0+0x30}
      - {series: 'watchkeeper_cluster_up{job="watchkeeper",instance="a"}', values: 0+0x30}
      - {series: 'watchkeeper_cluster_up{job="watchkeeper",instance="b"}', values: 1+0x30}
      - {series: 'watchkeeper_cluster_up{job="another-release",instance="c",cluster="us"}', values: 0+0x30}
      - {series: 'watchkeeper_cache_synced{job="watchkeeper",instance="a",cluster="eu",resource="pods"}', values: 0+0x30}
      - series: watchkeeper_quota_hard{job="watchkeeper",instance="a",cluster="eu",namespace="shop",resourcequota="q",resource="pods"}
        values: 3+0x30
    alert_rule_test:
      - {eval_time: 4m, alertname: WatchkeeperClusterDown}
      - {eval_time: 20m, alertname: WatchkeeperResourceNotSynced}
      - {eval_time: 20m, alertname: WatchkeeperQuotaUnknown}
      - eval_time: 6m
        alertname: WatchkeeperClusterDown
        exp_alerts:
          - exp_labels: {severity: warning, job: watchkeeper, cluster: eu}
            exp_annotations:
              summary: No watchkeeper replica reaches a cluster's API server.
              description: >-
                Owners and quota in eu are not kept up to date.
                `kubectl get followsets -o wide` names the cause: mend the network, or the kubeconfig's Secret.

  - name: a resource that no replica has synced alerts once
    interval: 1m
    input_series:
      - {series: 'watchkeeper_cluster_up{job="watchkeeper",instance="a"}', values: 1+0x30}
      - {series: 'watchkeeper_cache_synced{job="watchkeeper",instance="a",resource="secrets"}', values: 0+0x30}
      - {series: 'watchkeeper_cache_synced{job="watchkeeper",instance="b",resource="secrets"}', values: 0+0x30}
      - {series: 'watchkeeper_cache_synced{job="watchkeeper",instance="a",resource="pods"}', values: 1+0x30}
      - {series: 'watchkeeper_cache_synced{job="watchkeeper",instance="b",resource="pods"}', values: 0+0x30}
    alert_rule_test:
      - eval_time: 16m
        alertname: WatchkeeperResourceNotSynced
        exp_alerts:
          - exp_labels: {severity: warning, job: watchkeeper, resource: secrets}
            exp_annotations:
              summary: A followed resource is not synced.
              description: >-
                No replica has a current view of secrets.
                `kubectl get followsets,quotarules -o wide` says why: grant the right, or install the CRD.

  - name: an optional resource that is not served raises no alert, nor does one that nobody has asked for
    interval: 1m
    input_series:
      - {series: 'watchkeeper_cache_synced{job="watchkeeper",instance="a",resource="things.x.io"}', values: 0+0x30}
      - {series: 'watchkeeper_optional_resource_absent{job="watchkeeper",instance="a",resource="things.x.io"}', values: 1+0x30}
      - {series: 'watchkeeper_cache_synced{job="watchkeeper",instance="a",resource="secrets"}', values: 0+0x30}
      - series: watchkeeper_unasked_resource_unreadable{job="watchkeeper",instance="a",resource="secrets",needed_for="quota"}
        values: 1+0x30
    alert_rule_test:
      - {eval_time: 20m, alertname: WatchkeeperResourceNotSynced}

  - name: a rule that never compiled, a broken edit and a rule that fails each raise one alert
    interval: 1m
    input_series:
      - {series: 'watchkeeper_quota_rule_valid{job="watchkeeper",instance="a",rule="never"}', values: 0+0x30}
      - {series: 'watchkeeper_quota_rule_active{job="watchkeeper",instance="a",rule="never"}', values: 0+0x30}
      - {series: 'watchkeeper_quota_rule_valid{job="watchkeeper",instance="b",rule="never"}', values: 0+0x30}
      - {series: 'watchkeeper_quota_rule_active{job="watchkeeper",instance="b",rule="never"}', values: 0+0x30}
      - {series: 'watchkeeper_quota_rule_valid{job="watchkeeper",instance="a",rule="edited"}', values: 0+0x30}
      - {series: 'watchkeeper_quota_rule_active{job="watchkeeper",instance="a",rule="edited"}', values: 1+0x30}
      - {series: 'watchkeeper_quota_rule_invalid_objects{job="watchkeeper",instance="a",rule="edited"}', values: 0+0x30}
      - {series: 'watchkeeper_quota_rule_valid{job="watchkeeper",instance="a",rule="failing"}', values: 1+0x30}
      - {series: 'watchkeeper_quota_rule_active{job="watchkeeper",instance="a",rule="failing"}', values: 1+0x30}
      - {series: 'watchkeeper_quota_rule_invalid_objects{job="watchkeeper",instance="a",rule="failing"}', values: 3+0x30}
      - {series: 'watchkeeper_quota_rule_invalid_objects{job="watchkeeper",instance="b",rule="failing"}', values: 3+0x30}
    alert_rule_test:
      - eval_time: 6m
        alertname: WatchkeeperQuotaRuleNotInForce
        exp_alerts:
          - exp_labels: {severity: critical, job: watchkeeper, rule: never}
            exp_annotations:
              summary: A QuotaRule has never compiled.
              description: The QuotaRule never counts and enforces nothing. Mend what its Ready condition names.
      - eval_time: 6m
        alertname: WatchkeeperQuotaRuleEditInvalid
        exp_alerts:
          - exp_labels: {severity: warning, job: watchkeeper, rule: edited}
            exp_annotations:
              summary: An edit of a QuotaRule does not compile.
              description: The QuotaRule edited goes by status.active. Mend what its Ready condition names.
      - eval_time: 16m
        alertname: WatchkeeperQuotaRuleFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: watchkeeper, rule: failing}
            exp_annotations:
              summary: A QuotaRule fails on stored objects.
              description: >-
                The totals of failing leave out 3 objects.
                Mend those in its status.invalidObjects, or give its expression a default.

  - name: a leak is drift, and a rule's total that was rounded up is not
    interval: 1m
    input_series:
      - series: watchkeeper_quota_recorded{job="watchkeeper",instance="a",namespace="shop",resourcequota="q",resource="pods"}
        values: 3+0x30
      - series: watchkeeper_quota_actual{job="watchkeeper",instance="a",namespace="shop",resourcequota="q",resource="pods"}
        values: 1+0x30
      - series: watchkeeper_quota_recorded{job="watchkeeper",instance="b",namespace="shop",resourcequota="q",resource="pods"}
        values: 3+0x30
      - series: watchkeeper_quota_actual{job="watchkeeper",instance="b",namespace="shop",resourcequota="q",resource="pods"}
        values: 1+0x30
      - series: watchkeeper_quota_recorded{job="watchkeeper",instance="a",namespace="shop",resourcequota="q",resource="example.com/size"}
        values: 2+0x30
      - series: watchkeeper_quota_actual{job="watchkeeper",instance="a",namespace="shop",resourcequota="q",resource="example.com/size"}
        values: 1.5+0x30
      - series: watchkeeper_quota_recorded{job="watchkeeper",instance="a",namespace="shop",resourcequota="q",resource="cpu"}
        values: 1+0x30
      - series: watchkeeper_quota_actual{job="watchkeeper",instance="a",namespace="shop",resourcequota="q",resource="cpu"}
        values: 0.5+0x30
    alert_rule_test:
      - eval_time: 16m
        alertname: WatchkeeperQuotaDrifting
        exp_alerts:
          - exp_labels: {severity: warning, job: watchkeeper, namespace: shop, resourcequota: q, resource: pods}
            exp_annotations:
              summary: A quota's recorded usage differs from its actual usage.
              description: >-
                pods in shop/q is off by 2. Set quota.mode to Replenish to have it corrected; if it is, read the operator's log.
          - exp_labels: {severity: warning, job: watchkeeper, namespace: shop, resourcequota: q, resource: cpu}
            exp_annotations:
              summary: A quota's recorded usage differs from its actual usage.
              description: >-
                cpu in shop/q is off by 500m. Set quota.mode to Replenish to have it corrected; if it is, read the operator's log.

  - name: keys that become unknown or nearly full alert once, and those that never were known or are just full do not
    interval: 1m
    input_series:
      - series: watchkeeper_quota_hard{job="watchkeeper",instance="a",namespace="shop",resourcequota="q",resource="pods"}
        values: 20+0x30
      - series: watchkeeper_quota_actual{job="watchkeeper",instance="a",namespace="shop",resourcequota="q",resource="pods"}
        values: 19+0x30
      - series: watchkeeper_quota_hard{job="watchkeeper",instance="a",namespace="shop",resourcequota="q",resource="secrets"}
        values: 5+0x30
      - series: watchkeeper_quota_hard{job="watchkeeper",instance="a",namespace="shop",resourcequota="q",resource="cpu"}
        values: 10+0x30
      - series: watchkeeper_quota_actual{job="watchkeeper",instance="a",namespace="shop",resourcequota="q",resource="cpu"}
        values: 6+0x30
      - series: watchkeeper_quota_hard{job="watchkeeper",instance="b",namespace="shop",resourcequota="q",resource="pods"}
        values: 20+0x30
      - series: watchkeeper_quota_actual{job="watchkeeper",instance="b",namespace="shop",resourcequota="q",resource="pods"}
        values: 19+0x30
      - series: watchkeeper_quota_hard{job="watchkeeper",instance="b",namespace="shop",resourcequota="q",resource="secrets"}
        values: 5+0x30
      - series: watchkeeper_quota_hard{job="watchkeeper",instance="b",namespace="shop",resourcequota="q",resource="cpu"}
        values: 10+0x30
      - series: watchkeeper_quota_actual{job="watchkeeper",instance="b",namespace="shop",resourcequota="q",resource="cpu"}
        values: 6+0x30
      - series: watchkeeper_quota_hard{job="watchkeeper",instance="a",namespace="shop",resourcequota="q",resource="services"}
        values: 0+0x30
      - series: watchkeeper_quota_actual{job="watchkeeper",instance="a",namespace="shop",resourcequota="q",resource="services"}
        values: 1+0x30
      - series: watchkeeper_quota_actual{job="watchkeeper",instance="a",namespace="shop",resourcequota="q",resource="secrets"}
        values: 1 stale
      - series: watchkeeper_quota_hard{job="watchkeeper",instance="a",namespace="shop",resourcequota="q",resource="configmaps"}
        values: 5+0x30
      - series: watchkeeper_quota_hard{job="watchkeeper",instance="a",namespace="shop",resourcequota="q",resource="resourcequotas"}
        values: 1+0x30
      - series: watchkeeper_quota_actual{job="watchkeeper",instance="a",namespace="shop",resourcequota="q",resource="resourcequotas"}
        values: 1+0x30
    alert_rule_test:
      - eval_time: 16m
        alertname: WatchkeeperQuotaUnknown
        exp_alerts:
          - exp_labels: {severity: warning, job: watchkeeper, namespace: shop, resourcequota: q, resource: secrets}
            exp_annotations:
              summary: A quota key's actual usage is no longer known.
              description: >-
                secrets in shop/q cannot be counted.
                If its resource is now forbidden, `watchkeeper rbac --from-cluster` prints the rules that it needs.
      - eval_time: 16m
        alertname: WatchkeeperQuotaNearlyFull
        exp_alerts:
          - exp_labels: {severity: info, job: watchkeeper, namespace: shop, resourcequota: q, resource: pods}
            exp_annotations:
              summary: A quota is nearly full.
              description: >-
                pods in shop/q is at 95%. `watchkeeper quota --by-workload -n shop` shows what uses it.

  - name: a blocked workload, a nearly full SharedQuota and an unknown total each alert once
    interval: 1m
    input_series:
      - series: watchkeeper_workload_blocked{job="watchkeeper",instance="a",namespace="shop",workload_kind="Job",workload_name="j",resource="cpu"}
        values: 1+0x30
      - series: watchkeeper_workload_blocked{job="watchkeeper",instance="b",namespace="shop",workload_kind="Job",workload_name="j",resource="cpu"}
        values: 1+0x30
      - {series: 'watchkeeper_shared_quota_hard{job="watchkeeper",instance="a",sharedquota="data",resource="pods"}', values: 20+0x30}
      - {series: 'watchkeeper_shared_quota_used{job="watchkeeper",instance="a",sharedquota="data",resource="pods"}', values: 19+0x30}
      - {series: 'watchkeeper_shared_quota_hard{job="watchkeeper",instance="b",sharedquota="data",resource="pods"}', values: 20+0x30}
      - {series: 'watchkeeper_shared_quota_hard{job="watchkeeper",instance="a",sharedquota="data",resource="cpu"}', values: 8+0x30}
    alert_rule_test:
      - {eval_time: 14m, alertname: WatchkeeperWorkloadBlocked}
      - eval_time: 16m
        alertname: WatchkeeperWorkloadBlocked
        exp_alerts:
          - exp_labels: {severity: warning, job: watchkeeper, namespace: shop, workload_kind: Job, workload_name: j, resource: cpu}
            exp_annotations:
              summary: A quota keeps a workload from its next pod.
              description: The Job shop/j is stopped by cpu. `watchkeeper blocked -n shop` says what is lacking, and what to do.
      - eval_time: 16m
        alertname: WatchkeeperSharedQuotaNearlyFull
        exp_alerts:
          - exp_labels: {severity: info, job: watchkeeper, sharedquota: data, resource: pods}
            exp_annotations:
              summary: A SharedQuota is nearly full.
              description: pods in data is at 95%. `watchkeeper quota data --by-workload` shows what uses it.
      - eval_time: 6m
        alertname: WatchkeeperSharedQuotaUnknown
        exp_alerts:
          - exp_labels: {severity: warning, job: watchkeeper, sharedquota: data, resource: cpu}
            exp_annotations:
              summary: A SharedQuota's total is unknown, so under Deny it admits no increase.
              description: >-
                cpu in data cannot be counted.
                `kubectl describe sharedquota data` names the namespace to follow, or the right to grant.

  - name: failing reconciles alert for our controllers only
    interval: 1m
    input_series:
      - series: controller_runtime_reconcile_total{job="watchkeeper",instance="a",controller="quota",result="error"}
        values: 0+10x60
      - series: controller_runtime_reconcile_total{job="watchkeeper",instance="a",controller="quota",result="success"}
        values: 0+30x60
      - series: controller_runtime_reconcile_total{job="watchkeeper",instance="b",controller="quota",result="error"}
        values: 0+10x60
      - series: controller_runtime_reconcile_total{job="watchkeeper",instance="b",controller="quota",result="success"}
        values: 0+30x60
      - series: controller_runtime_reconcile_total{job="watchkeeper",instance="a",controller="followset",result="error"}
        values: 0+0x60
      - series: controller_runtime_reconcile_total{job="watchkeeper",instance="a",controller="followset",result="success"}
        values: 0+5x60
      - series: controller_runtime_reconcile_total{job="other",instance="c",controller="widget",result="error"}
        values: 0+10x60
    alert_rule_test:
      - eval_time: 40m
        alertname: WatchkeeperReconcilesFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: watchkeeper, controller: quota}
            exp_annotations:
              summary: A watchkeeper controller keeps failing.
              description: 25% of the quota controller's reconciles fail. Read the errors in the operator's log.

  - name: there is no leader when all replicas stand by, and when all are gone
    interval: 1m
    input_series:
      - {series: 'leader_election_master_status{job="watchkeeper",instance="a",name="watchkeeper"}', values: 1+0x10 0+0x10}
      - {series: 'leader_election_master_status{job="watchkeeper",instance="b",name="watchkeeper"}', values: 0+0x21}
    alert_rule_test:
      - {eval_time: 10m, alertname: WatchkeeperNoLeader}
      - eval_time: 20m
        alertname: WatchkeeperNoLeader
        exp_alerts: &no-leader
          - exp_labels: {severity: critical, job: watchkeeper, name: watchkeeper}
            exp_annotations:
              summary: No watchkeeper replica is the leader.
              description: >-
                No scraped replica holds the Lease watchkeeper, so no status is written and no quota is replenished.
                Check that the operator's pods run, and that Prometheus scrapes them.
      - {eval_time: 40m, alertname: WatchkeeperNoLeader, exp_alerts: *no-leader}
