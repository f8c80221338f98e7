{{- define "watchkeeper.hookAnnotations" -}}
helm.sh/hook: pre-upgrade
helm.sh/hook-weight: {{ quote . }}
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- if .Values.crds.upgradeJob.enabled }}
{{- $name := printf "%s-crds" (include "watchkeeper.fullname" .) }}
{{- $global := printf "%s.crds" (include "watchkeeper.globalName" .) }}
{{- $shared := list }}
{{- if include "watchkeeper.jobAppliesSharedQuotas" . }}
{{- $shared = include "watchkeeper.sharedQuotaObjects" . | fromYamlArray }}
{{- end }}
{{- /* Another component keeps the Job's pod out of the Service and the disruption budget. */}}
{{- $component := dict "app.kubernetes.io/component" "crd-upgrade" }}
{{- $labels := include "watchkeeper.labels" (list .) | fromYaml | merge (deepCopy $component) | toYaml }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- $labels | nindent 4 }}
  {{- include "watchkeeper.annotations" (list $ (include "watchkeeper.hookAnnotations" -1 | fromYaml)) | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $global }}
  labels:
    {{- $labels | nindent 4 }}
  {{- include "watchkeeper.annotations" (list $ (include "watchkeeper.hookAnnotations" -1 | fromYaml)) | nindent 2 }}
rules:
  {{- /* Server-side apply names the object even when it creates it, so `create` can be bound to names too. */}}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [followsets.watchkeeper.dev, quotarules.watchkeeper.dev, sharedquotas.watchkeeper.dev]
    verbs: [get, create, patch]
  {{- with $shared }}
  - apiGroups: [watchkeeper.dev]
    resources: [sharedquotas]
    resourceNames:
      {{- range . }}
      - {{ quote .metadata.name }}
      {{- end }}
    verbs: [create, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $global }}
  labels:
    {{- $labels | nindent 4 }}
  {{- include "watchkeeper.annotations" (list $ (include "watchkeeper.hookAnnotations" -1 | fromYaml)) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $global }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ quote .Release.Namespace }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- $labels | nindent 4 }}
  {{- include "watchkeeper.annotations" (list $ (include "watchkeeper.hookAnnotations" 0 | fromYaml)) | nindent 2 }}
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 240
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels:
        {{- include "watchkeeper.labels" (list . .Values.podLabels) | fromYaml | merge $component | toYaml | nindent 8 }}
      {{- include "watchkeeper.annotations" (list . .Values.podAnnotations) | nindent 6 }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      {{- include "watchkeeper.podFields" . | nindent 6 }}
      containers:
        - name: crds
          {{- include "watchkeeper.containerFields" . | nindent 10 }}
          args:
            - crds
            - --apply
            {{- /* The kubelet would take $(NAME) in an argument for a variable. */}}
            {{- range $shared }}
            - {{ toJson . | replace "$" "\\u0024" | printf "--shared-quota=%s" | toJson }}
            {{- end }}
{{- end }}
