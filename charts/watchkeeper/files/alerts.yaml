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
        The conditions of its FollowSets name the cause.

  - alert: WatchkeeperResourceNotSynced
    expr: |-
      max by (job, cluster, resource) (watchkeeper_cache_synced{job="__NAME__"}) == 0
      unless on (job, cluster, resource) watchkeeper_optional_resource_absent{job="__NAME__"}
      unless on (job, cluster) max by (job, cluster) (watchkeeper_cluster_up{job="__NAME__"}) == 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: A followed resource is not synced.
      description: No replica has a current view of {{ $labels.resource }}. The FollowSet's status.resources says why.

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
        Replenish mode corrects this.

  - alert: WatchkeeperQuotaUnknown
    expr: |-
      max by (job, cluster, namespace, resourcequota, resource) (watchkeeper_quota_hard{job="__NAME__"})
      unless max by (job, cluster, namespace, resourcequota, resource) (watchkeeper_quota_actual{job="__NAME__"})
      unless on (job, cluster) max by (job, cluster) (watchkeeper_cluster_up{job="__NAME__"}) == 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: A quota key's actual usage is unknown.
      description: >-
        {{ $labels.resource }} in {{ $labels.namespace }}/{{ $labels.resourcequota }} cannot be counted.
        If its resource is forbidden, `watchkeeper rbac --from-cluster` prints the rules that it needs.

  - alert: WatchkeeperQuotaNearlyFull
    expr: |-
      max by (job, cluster, namespace, resourcequota, resource) (
        watchkeeper_quota_actual{job="__NAME__"} / (watchkeeper_quota_hard{job="__NAME__"} > 0)
      ) > 0.9
    for: 15m
    labels: {severity: info}
    annotations:
      summary: A quota is nearly full.
      description: >-
        {{ $labels.resource }} in {{ $labels.namespace }}/{{ $labels.resourcequota }} is at
        {{ $value | humanizePercentage }}. `watchkeeper quota --by-workload` shows what uses it.

  - alert: WatchkeeperQuotaRuleNotInForce
    expr: min by (job, rule) (watchkeeper_quota_rule_active{job="__NAME__"}) == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: A QuotaRule has never compiled.
      description: The QuotaRule {{ $labels.rule }} counts and enforces nothing. Its Ready condition says why.

  - alert: WatchkeeperQuotaRuleEditInvalid
    expr: |-
      min by (job, rule) (watchkeeper_quota_rule_valid{job="__NAME__"}) == 0
      unless min by (job, rule) (watchkeeper_quota_rule_active{job="__NAME__"}) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: An edit of a QuotaRule does not compile.
      description: The QuotaRule {{ $labels.rule }} goes by status.active. Its Ready condition says why.

  - alert: WatchkeeperQuotaRuleFailing
    expr: max by (job, cluster, rule) (watchkeeper_quota_rule_invalid_objects{job="__NAME__"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: A QuotaRule fails on stored objects.
      description: The totals of {{ $labels.rule }} leave out {{ $value }} objects. Its status.invalidObjects names them.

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
        The operator's log has the errors.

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
