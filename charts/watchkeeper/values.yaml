# What to follow

defaultFollowSet:
  # Install a FollowSet for all namespaces with the Workloads preset, owners and quota, unless followSets has any.
  enabled: true

quota:
  # The default FollowSet's mode. Report only measures; Replenish also corrects ResourceQuotas' status.used.
  mode: Report
  # Correct every key also on a Kubernetes that is newer than this release knows, and not only counts of objects.
  replenishOnNewerKubernetes: false

# FollowSets as name: spec. Any entry replaces the default FollowSet. The operator's RBAC rules follow from these.
#   teams:
#     namespaces: {include: [shop, "team-*"]}
#     presets: [Workloads]
#     owners: {}
#     quota: {mode: Replenish}
followSets: {}

# QuotaRules as name: spec. They apply wherever a FollowSet turns quota on.
#   bucket-storage:
#     key: example.com/bucket-storage
#     resource: buckets.example.com
#     sum: object.spec.size
#     optional: true        # --wait does not wait for the CRD of buckets
quotaRules: {}

# SharedQuotas as name: spec. A FollowSet with quota has to cover their namespaces.
#   data:
#     namespaces: {selector: {matchLabels: {team: data}}}
#     hard: {requests.cpu: 40, example.com/bucket-storage: 2Ti}
#     enforcement: Deny
sharedQuotas: {}

# Ready-made QuotaRules. Each enforcement is Report, Warn or Deny. docs/shipped-rules.md says what they count.
shippedRules:
  # The storage of CloudNativePG Clusters, as watchkeeper.dev/cnpg-storage.
  cloudNativePG: {enabled: false, enforcement: Report}
  # Kafka brokers, as watchkeeper.dev/kafka-brokers.
  strimzi: {enabled: false, enforcement: Report}
  # The guests of virtual machines that run, as watchkeeper.dev/vm-cpus and watchkeeper.dev/vm-memory.
  kubeVirt: {enabled: false, enforcement: Report}
  # Certificates and their names, as watchkeeper.dev/certificates and watchkeeper.dev/certificate-names.
  certManager: {enabled: false, enforcement: Report}
  # The hosts of Ingresses, as watchkeeper.dev/ingress-hosts.
  ingress: {enabled: false, enforcement: Report}
  # VolumeSnapshots, as watchkeeper.dev/volume-snapshots and watchkeeper.dev/volume-snapshot-storage.
  volumeSnapshots: {enabled: false, enforcement: Report}

openshift:
  imageStreamRules:
    # Install QuotaRules for openshift.io/imagestreams, openshift.io/images and openshift.io/image-tags.
    enabled: false
    # Report, Warn or Deny, for streams and tags. Images come from a stream's status, so they are only reported.
    enforcement: Report

# Labels that mark FollowSets, QuotaRules and SharedQuotas as this release's. Empty: all are. Give each of several releases its own.
selector: {}

# The `cluster` label on this cluster's series. Empty leaves it to Prometheus's external label.
clusterName: ""

# Listeners

webhook:
  # Serve the admission webhook, which enforces QuotaRules and SharedQuotas set to Warn or Deny.
  enabled: false
  # A ConfigMap whose ca.crt signs the API server's client certificate. Empty: a random path token identifies it.
  clientCAConfigMap: ""

api:
  # Serve the read API on port 8443 of the Service.
  enabled: false

tls:
  # A Secret with tls.crt, tls.key and ca.crt for the webhook and the read API. Empty: the operator makes its own.
  secretName: ""
  # More host names for the certificate that the operator makes.
  extraNames: []

metrics:
  # Export watchkeeper_pod_owner_info, one series a pod.
  pods: true
  # Export watchkeeper_workload_usage and watchkeeper_workload_blocked, one series a workload and quota key.
  workloads: true

log:
  # text or json.
  format: text
  # error, warn, info, debug or trace.
  level: info

# Permissions

rbac:
  # Grant workloads through Roles only. Every local FollowSet then has to name its namespaces exactly.
  namespaced: false
  # More policy rules: cluster-wide, or in each followed namespace when namespaced is true.
  extraRules: []
  # Groups that may read QuotaRules and SharedQuotas, as `watchkeeper quota` and `blocked` do for a tenant.
  quotaReaders: []
  # Kinds of owners that may be read wherever owners or quota is on. They need not exist in the cluster.
  ownerResources:
    - persistentvolumeclaims
    - challenges.acme.cert-manager.io
    - orders.acme.cert-manager.io
    - clonesets.apps.kruise.io
    - daemonsets.apps.kruise.io
    - statefulsets.apps.kruise.io
    - deploymentconfigs.apps.openshift.io
    - cronworkflows.argoproj.io
    - rollouts.argoproj.io
    - workflows.argoproj.io
    - datavolumes.cdi.kubevirt.io
    - certificaterequests.cert-manager.io
    - certificates.cert-manager.io
    - strimzipodsets.core.strimzi.io
    - elasticsearches.elasticsearch.k8s.elastic.co
    - flinkbluegreendeployments.flink.apache.org
    - flinkdeployments.flink.apache.org
    - gateways.gateway.networking.k8s.io
    - grafanas.grafana.integreatly.org
    - jobsets.jobset.x-k8s.io
    - kafkabridges.kafka.strimzi.io
    - kafkaconnects.kafka.strimzi.io
    - kafkamirrormaker2s.kafka.strimzi.io
    - kafkanodepools.kafka.strimzi.io
    - kafkas.kafka.strimzi.io
    - scaledjobs.keda.sh
    - kibanas.kibana.k8s.elastic.co
    - pytorchjobs.kubeflow.org
    - virtualmachineinstancereplicasets.kubevirt.io
    - virtualmachineinstances.kubevirt.io
    - virtualmachines.kubevirt.io
    - leaderworkersets.leaderworkerset.x-k8s.io
    - alertmanagers.monitoring.coreos.com
    - prometheusagents.monitoring.coreos.com
    - prometheuses.monitoring.coreos.com
    - thanosrulers.monitoring.coreos.com
    - ingresses.networking.k8s.io
    - opentelemetrycollectors.opentelemetry.io
    - catalogsources.operators.coreos.com
    - virtualmachinepools.pool.kubevirt.io
    - clusters.postgresql.cnpg.io
    - poolers.postgresql.cnpg.io
    - rabbitmqclusters.rabbitmq.com
    - rayclusters.ray.io
    - raycronjobs.ray.io
    - rayjobs.ray.io
    - rayservices.ray.io
    - configurations.serving.knative.dev
    - revisions.serving.knative.dev
    - services.serving.knative.dev
    - inferenceservices.serving.kserve.io
    - scheduledsparkapplications.sparkoperator.k8s.io
    - sparkapplications.sparkoperator.k8s.io
    - sparkconnects.sparkoperator.k8s.io
    - pipelineruns.tekton.dev
    - taskruns.tekton.dev
    - trainjobs.trainer.kubeflow.org
  # More of them, beside that list.
  extraOwnerResources: []

serviceAccount:
  # Create the operator's ServiceAccount. Without that, name yours.
  create: true
  # Empty: the release's full name.
  name: ""
  # Annotations for it.
  annotations: {}

crds:
  upgradeJob:
    # Update the CRDs in a pre-upgrade hook, as `helm upgrade` does not. Turn it off where something else applies them.
    enabled: true

# Monitoring

serviceMonitor:
  # Create a ServiceMonitor for the Prometheus operator.
  enabled: false
  # Labels by which Prometheus selects it.
  labels: {}
  # Time between scrapes.
  interval: 30s
  # Time allowed for one scrape, at most the interval. Empty: Prometheus's own setting.
  scrapeTimeout: ""
  # Relabelling of the targets. The alerts need `job` to stay.
  relabelings: []
  # Relabelling of scraped series.
  metricRelabelings: []

prometheusRule:
  # Create a PrometheusRule with alerts.
  enabled: false
  # Labels by which Prometheus selects it.
  labels: {}
  # Changes to single alerts, by name: enabled, for, labels and annotations.
  #   WatchkeeperQuotaNearlyFull: {enabled: false}
  #   WatchkeeperWorkloadBlocked: {for: 1h, labels: {severity: critical}}
  alerts: {}
  # Also record kubernetes-mixin's namespace_workload_pod:kube_pod_owner:relabel. Turn the mixin's own rules for it off.
  recordPodOwners: false

dashboard:
  # Create a ConfigMap with the Grafana dashboard.
  enabled: false
  # Labels by which Grafana's sidecar finds it.
  labels:
    grafana_dashboard: "1"

networkPolicy:
  # Create a NetworkPolicy that admits traffic only to the listeners that are on.
  enabled: false
  # Peers that may reach the metrics port. Empty: any.
  metricsFrom: []
  # Peers that may reach the read API. Empty: any.
  apiFrom: []
  # Peers that may reach the webhook. Empty: any.
  webhookFrom: []
  # Egress rules, which have to admit every followed API server. Empty: egress is not restricted.
  egress: []

# The pods

image:
  # No image is published: build the Dockerfile, push it and name it here.
  repository: watchkeeper
  # Empty: the chart's appVersion.
  tag: ""
  # Such as sha256:0123...; wins over the tag.
  digest: ""
  # Always, IfNotPresent or Never.
  pullPolicy: IfNotPresent

# Pull secrets, each as {name: NAME}.
imagePullSecrets: []

# Every replica keeps a full cache and serves; the leader writes. More than one brings a disruption budget.
replicaCount: 2

# The container's requests and limits. With owners and quota on, a replica takes about 32 MiB and 0.85 MiB for each
# 1,000 pods: the request fits 110,000 pods, and the limit three times Kubernetes' largest cluster.
resources:
  requests:
    cpu: 50m
    memory: 128Mi
  limits:
    memory: 512Mi

# More arguments for `watchkeeper run`.
extraArgs: []
# More environment variables, such as HTTPS_PROXY, as in a container's env.
extraEnv: []

# Volumes for the operator's pods, and their mounts in its container.
extraVolumes: []
extraVolumeMounts: []

# Use the node's network, for a control plane that cannot reach pods. Each replica then needs a node of its own.
hostNetwork: false
# The container's ports, which with hostNetwork are the node's. The Service's stay as they are.
ports:
  metrics: 8080
  api: 8443
  webhook: 9443

# Replaces "watchkeeper" in the release's full name.
nameOverride: ""
# Replaces the name from which the release's objects take theirs.
fullnameOverride: ""
# Labels for every object and pod.
commonLabels: {}
# Annotations for every object and pod.
commonAnnotations: {}
# Labels for the pods.
podLabels: {}
# Annotations for the pods.
podAnnotations: {}

# The pods' security context. It fixes no user ID, so that OpenShift can assign one; the image's is 65532.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault

# The container's security context.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# The pods' priority class.
priorityClassName: ""
# Labels that a node must have.
nodeSelector:
  kubernetes.io/os: linux
# Taints that the pods tolerate.
tolerations: []
# The pods' affinity.
affinity: {}
# How to spread the replicas. A constraint with no labelSelector gets the one for this release's pods.
topologySpreadConstraints:
  - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
  - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
