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
              description: Owners and quota in eu are not kept up to date. The conditions of its FollowSets name the cause.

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
              description: No replica has a current view of secrets. The FollowSet's status.resources says why.

  - name: an optional resource that is not served raises no alert
    interval: 1m
    input_series:
      - {series: 'watchkeeper_cache_synced{job="watchkeeper",instance="a",resource="things.x.io"}', values: 0+0x30}
      - {series: 'watchkeeper_optional_resource_absent{job="watchkeeper",instance="a",resource="things.x.io"}', values: 1+0x30}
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
              description: The QuotaRule never counts and enforces nothing. Its Ready condition says why.
      - eval_time: 6m
        alertname: WatchkeeperQuotaRuleEditInvalid
        exp_alerts:
          - exp_labels: {severity: warning, job: watchkeeper, rule: edited}
            exp_annotations:
              summary: An edit of a QuotaRule does not compile.
              description: The QuotaRule edited goes by status.active. Its Ready condition says why.
      - eval_time: 16m
        alertname: WatchkeeperQuotaRuleFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: watchkeeper, rule: failing}
            exp_annotations:
              summary: A QuotaRule fails on stored objects.
              description: The totals of failing leave out 3 objects. Its status.invalidObjects names them.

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
                pods in shop/q is off by 2. Replenish mode corrects this.
          - exp_labels: {severity: warning, job: watchkeeper, namespace: shop, resourcequota: q, resource: cpu}
            exp_annotations:
              summary: A quota's recorded usage differs from its actual usage.
              description: >-
                cpu in shop/q is off by 500m. Replenish mode corrects this.

  - name: unknown and nearly full keys alert once, and a limit of zero is not full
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
    alert_rule_test:
      - eval_time: 16m
        alertname: WatchkeeperQuotaUnknown
        exp_alerts:
          - exp_labels: {severity: warning, job: watchkeeper, namespace: shop, resourcequota: q, resource: secrets}
            exp_annotations:
              summary: A quota key's actual usage is unknown.
              description: >-
                secrets in shop/q cannot be counted.
                If its resource is forbidden, `watchkeeper rbac --from-cluster` prints the rules that it needs.
      - eval_time: 16m
        alertname: WatchkeeperQuotaNearlyFull
        exp_alerts:
          - exp_labels: {severity: info, job: watchkeeper, namespace: shop, resourcequota: q, resource: pods}
            exp_annotations:
              summary: A quota is nearly full.
              description: >-
                pods in shop/q is at 95%. `watchkeeper quota --by-workload` shows what uses it.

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
              description: 25% of the quota controller's reconciles fail. The operator's log has the errors.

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
      - {eval_time: 40m, alertname: WatchkeeperNoLeader, exp_alerts: *no-leader}
