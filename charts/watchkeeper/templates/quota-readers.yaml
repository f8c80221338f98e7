{{- with .Values.rbac.quotaReaders }}
{{- $name := printf "%s.quota-readers" (include "watchkeeper.globalName" $) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "watchkeeper.labels" (list $) | nindent 4 }}
  {{- include "watchkeeper.annotations" (list $) | nindent 2 }}
rules:
  - apiGroups: [watchkeeper.dev]
    resources: [quotarules, sharedquotas]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "watchkeeper.labels" (list $) | nindent 4 }}
  {{- include "watchkeeper.annotations" (list $) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ quote $name }}
subjects:
  {{- range . }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ quote . }}}
  {{- end }}
{{- end }}
