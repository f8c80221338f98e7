{{- range $name, $spec := include "watchkeeper.followSets" . | fromYaml }}
---
apiVersion: watchkeeper.dev/v1
kind: FollowSet
metadata:
  name: {{ include "watchkeeper.customName" (list $ $name) | quote }}
  labels:
    {{- include "watchkeeper.customLabels" $ | nindent 4 }}
  {{- include "watchkeeper.annotations" (list $) | nindent 2 }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
