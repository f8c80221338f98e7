{{- range $name, $spec := include "watchkeeper.quotaRules" . | fromYaml }}
---
apiVersion: watchkeeper.dev/v1
kind: QuotaRule
metadata:
  name: {{ include "watchkeeper.customName" (list $ $name) | quote }}
  labels:
    {{- include "watchkeeper.customLabels" $ | nindent 4 }}
  {{- include "watchkeeper.annotations" (list $) | nindent 2 }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
