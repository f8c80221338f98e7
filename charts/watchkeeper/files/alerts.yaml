# Every replica exports the same state, so each rule takes one replica's word with max or min, and none adds them up.
# The chart replaces __NAME__ with the release's full name, which is the scrape job's and the Lease's.
name: watchkeeper.alerts
rules:
  - alert: WatchkeeperClusterDown
    expr: max by (job, cluster) (watchkeeper_cluster_up{job="__NAME__"}) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: No watchkeeper replica reaches a cluster's API server.
      description: >-
        Owners and quota in {{ or $labels.cluster "the local cluster" }} are not kept up to date.
        `kubectl get followsets -o wide` names the cause: mend the network, or the kubeconfig's Secret.

  - alert: WatchkeeperResourceNotSynced
    expr: |-
      max by (job, cluster, resource) (watchkeeper_cache_synced{job="__NAME__"}) == 0
      unless on (job, cluster, resource) watchkeeper_optional_resource_absent{job="__NAME__"}
      unless on (job, cluster, resource) watchkeeper_unasked_resource_unreadable{job="__NAME__"}
      unless on (job, cluster) max by (job, cluster) (watchkeeper_cluster_up{job="__NAME__"}) == 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: A followed resource is not synced.
      description: >-
        No replica has a current view of {{ $labels.resource }}.
        `kubectl get followsets,quotarules -o wide` says why: grant the right, or install the CRD.

  # A QuotaRule's key, which always has a slash, is recorded rounded up. That is no drift.
  - alert: WatchkeeperQuotaDrifting
    expr: |-
      min by (job, cluster, namespace, resourcequota, resource) (
        abs(watchkeeper_quota_recorded{job="__NAME__"} - watchkeeper_quota_actual{job="__NAME__"})
      ) > 0
      unless on (job, cluster, namespace, resourcequota, resource)
      watchkeeper_quota_recorded{job="__NAME__", resource=~".+/.+"} == ceil(watchkeeper_quota_actual{job="__NAME__"})
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: A quota's recorded usage differs from its actual usage.
      description: >-
        {{ $labels.resource }} in {{ $labels.namespace }}/{{ $labels.resourcequota }} is off by {{ $value | humanize }}.
        Set quota.mode to Replenish to have it corrected; if it is, read the operator's log.

  # A key that has never been counted, such as count/secrets by default, is nothing that has gone wrong.
  - alert: WatchkeeperQuotaUnknown
    expr: |-
      max by (job, cluster, namespace, resourcequota, resource) (watchkeeper_quota_hard{job="__NAME__"})
      and max by (job, cluster, namespace, resourcequota, resource) (
        last_over_time(watchkeeper_quota_actual{job="__NAME__"}[1d])
      )
      unless max by (job, cluster, namespace, resourcequota, resource) (watchkeeper_quota_actual{job="__NAME__"})
      unless on (job, cluster) max by (job, cluster) (watchkeeper_cluster_up{job="__NAME__"}) == 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: A quota key's actual usage is no longer known.
      description: >-
        {{ $labels.resource }} in {{ $labels.namespace }}/{{ $labels.resourcequota }} cannot be counted.
        If its resource is now forbidden, `watchkeeper rbac --from-cluster` prints the rules that it needs.

  # Many limits are meant to be used exactly. If that stops a workload, WatchkeeperWorkloadBlocked says so.
  - alert: WatchkeeperQuotaNearlyFull
    expr: |-
      max by (job, cluster, namespace, resourcequota, resource) (
        watchkeeper_quota_actual{job="__NAME__"} / (watchkeeper_quota_hard{job="__NAME__"} > 0)
      ) > 0.9 != 1
    for: 15m
    labels: {severity: info}
    annotations:
      summary: A quota is nearly full.
      description: >-
        {{ $labels.resource }} in {{ $labels.namespace }}/{{ $labels.resourcequota }} is at
        {{ $value | humanizePercentage }}. `watchkeeper quota --by-workload -n {{ $labels.namespace }}` shows what uses it.

  - alert: WatchkeeperWorkloadBlocked
    expr: |-
      max by (job, cluster, namespace, workload_kind, workload_name, resource) (watchkeeper_workload_blocked{job="__NAME__"})
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: A quota keeps a workload from its next pod.
      description: >-
        The {{ $labels.workload_kind }} {{ $labels.namespace }}/{{ $labels.workload_name }} is stopped by {{ $labels.resource }}.
        `watchkeeper blocked -n {{ $labels.namespace }}` says what is lacking, and what to do.

  - alert: WatchkeeperSharedQuotaNearlyFull
    expr: |-
      max by (job, cluster, sharedquota, resource) (
        watchkeeper_shared_quota_used{job="__NAME__"} / (watchkeeper_shared_quota_hard{job="__NAME__"} > 0)
      ) > 0.9 != 1
    for: 15m
    labels: {severity: info}
    annotations:
      summary: A SharedQuota is nearly full.
      description: >-
        {{ $labels.resource }} in {{ $labels.sharedquota }} is at {{ $value | humanizePercentage }}.
        `watchkeeper quota {{ $labels.sharedquota }} --by-workload` shows what uses it.

  - alert: WatchkeeperSharedQuotaUnknown
    expr: |-
      max by (job, cluster, sharedquota, resource) (watchkeeper_shared_quota_hard{job="__NAME__"})
      unless max by (job, cluster, sharedquota, resource) (watchkeeper_shared_quota_used{job="__NAME__"})
      unless on (job, cluster) max by (job, cluster) (watchkeeper_cluster_up{job="__NAME__"}) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A SharedQuota's total is unknown, so under Deny it admits no increase.
      description: >-
        {{ $labels.resource }} in {{ $labels.sharedquota }} cannot be counted.
        `kubectl describe sharedquota {{ $labels.sharedquota }}` names the namespace to follow, or the right to grant.

  - alert: WatchkeeperQuotaRuleNotInForce
    expr: min by (job, rule) (watchkeeper_quota_rule_active{job="__NAME__"}) == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: A QuotaRule has never compiled.
      description: The QuotaRule {{ $labels.rule }} counts and enforces nothing. Mend what its Ready condition names.

  - alert: WatchkeeperQuotaRuleEditInvalid
    expr: |-
      min by (job, rule) (watchkeeper_quota_rule_valid{job="__NAME__"}) == 0
      unless min by (job, rule) (watchkeeper_quota_rule_active{job="__NAME__"}) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: An edit of a QuotaRule does not compile.
      description: The QuotaRule {{ $labels.rule }} goes by status.active. Mend what its Ready condition names.

  - alert: WatchkeeperQuotaRuleFailing
    expr: max by (job, cluster, rule) (watchkeeper_quota_rule_invalid_objects{job="__NAME__"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: A QuotaRule fails on stored objects.
      description: >-
        The totals of {{ $labels.rule }} leave out {{ $value }} objects.
        Mend those in its status.invalidObjects, or give its expression a default.

  # The window is longer than the longest backoff, 1000 s, so that a key that keeps failing stays in it.
  - alert: WatchkeeperReconcilesFailing
    expr: |-
      max by (job, controller) (
        sum without (result) (rate(controller_runtime_reconcile_total{job="__NAME__", result="error"}[20m]))
        / sum without (result) (rate(controller_runtime_reconcile_total{job="__NAME__"}[20m]))
      ) > 0.1
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: A watchkeeper controller keeps failing.
      description: >-
        {{ $value | humanizePercentage }} of the {{ $labels.controller }} controller's reconciles fail.
        Read the errors in the operator's log.

  - alert: WatchkeeperNoLeader
    expr: |-
      max by (job, namespace, name) (leader_election_master_status{job="__NAME__", name="__NAME__"}) == 0
      or absent(leader_election_master_status{job="__NAME__", name="__NAME__"})
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No watchkeeper replica is the leader.
      description: >-
        No scraped replica holds the Lease {{ $labels.name }}, so no status is written and no quota is replenished.
        Check that the operator's pods run, and that Prometheus scrapes them.
