{{- $name := include "watchkeeper.fullname" . }}
{{- $global := include "watchkeeper.globalName" . }}
{{- $aggregated := printf "%s.aggregated" $global }}
{{- $labels := include "watchkeeper.labels" (list .) }}
{{- $grants := include "watchkeeper.grants" . | fromYaml }}
{{- $account := default dict .Values.serviceAccount }}
{{- if dig "create" true $account }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "watchkeeper.serviceAccountName" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- $labels | nindent 4 }}
  {{- include "watchkeeper.annotations" (list . $account.annotations) | nindent 2 }}
automountServiceAccountToken: false
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "watchkeeper.metadata" (list .) | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ quote $name }}]
    verbs: [get, list, watch, update, delete]
  {{- /* It becomes the owner of the Lease and the TLS Secret. To set an owner, some clusters ask for `delete`. */}}
  - apiGroups: [""]
    resources: [services]
    resourceNames: [{{ quote $name }}]
    verbs: [get]
  {{- if or .Values.api.enabled .Values.webhook.enabled }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ printf "%s-tls" $name | quote }}]
    verbs: [get, update, delete]
  {{- end }}
  {{- if .Values.webhook.enabled }}
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, delete]
  {{- end }}
  {{- $kubeconfigs := list }}
  {{- range include "watchkeeper.followSets" . | fromYaml }}
  {{- with .cluster }}{{ $kubeconfigs = append $kubeconfigs .kubeconfigSecretRef.name }}{{ end }}
  {{- end }}
  {{- with $kubeconfigs }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: {{ uniq . | toJson }}
    verbs: [get]
  {{- end }}
---
{{ include "watchkeeper.binding" (list . "Role" $name .Release.Namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $global }}
  labels:
    {{- $labels | nindent 4 }}
  {{- include "watchkeeper.annotations" (list $) | nindent 2 }}
rules:
  - apiGroups: [watchkeeper.dev]
    resources: [followsets, quotarules, sharedquotas]
    verbs: [get, list, watch]
  - apiGroups: [watchkeeper.dev]
    resources: [followsets/status, quotarules/status, sharedquotas/status]
    verbs: [patch]
  {{- if .Values.api.enabled }}
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  {{- end }}
  {{- if .Values.webhook.enabled }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [{{ quote $global }}]
    verbs: [get, patch]
  {{- $table := .Files.Get "files/resources.yaml" | fromYaml }}
  {{- $definitions := list }}
  {{- range include "watchkeeper.quotaRules" . | fromYaml }}
  {{- $resource := include "watchkeeper.canonical" (list $table .resource) }}
  {{- /* A CRD's group has a dot of its own. */}}
  {{- if gt (len (splitList "." $resource)) 2 }}{{ $definitions = append $definitions $resource }}{{ end }}
  {{- end }}
  {{- with $definitions }}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: {{ uniq . | toJson }}
    verbs: [get]
  {{- end }}
  {{- end }}
  {{- with get $grants "*" }}
  {{- include "watchkeeper.policyRules" . | trim | nindent 2 }}
  {{- end }}
  {{- if and .Values.rbac.extraRules (not .Values.rbac.namespaced) }}
  {{- toYaml .Values.rbac.extraRules | nindent 2 }}
  {{- end }}
---
{{ include "watchkeeper.binding" (list . "ClusterRole" $global "") }}
---
{{- /* It has no `rules`: the controller manager fills them in, and an upgrade must not empty them. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $aggregated }}
  labels:
    {{- $labels | nindent 4 }}
  {{- include "watchkeeper.annotations" (list $) | nindent 2 }}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels:
        watchkeeper.dev/aggregate-to-watchkeeper: "true"
{{- if not .Values.rbac.namespaced }}
---
{{ include "watchkeeper.binding" (list . "ClusterRole" $aggregated "") }}
{{- end }}
{{- range $namespace, $granted := omit $grants "*" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ quote $global }}
  namespace: {{ quote $namespace }}
  labels:
    {{- $labels | nindent 4 }}
  {{- include "watchkeeper.annotations" (list $) | nindent 2 }}
rules:
  {{- include "watchkeeper.policyRules" $granted | trim | nindent 2 }}
  {{- if and $.Values.rbac.extraRules $.Values.rbac.namespaced }}
  {{- toYaml $.Values.rbac.extraRules | nindent 2 }}
  {{- end }}
---
{{ include "watchkeeper.binding" (list $ "Role" $global $namespace) }}
{{- if $.Values.rbac.namespaced }}
---
{{ include "watchkeeper.binding" (list $ "ClusterRole" $aggregated $namespace) }}
{{- end }}
{{- end }}
