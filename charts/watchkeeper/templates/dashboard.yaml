{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "watchkeeper.fullname" . }}-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "watchkeeper.labels" (list . .Values.dashboard.labels) | nindent 4 }}
  {{- include "watchkeeper.annotations" (list $) | nindent 2 }}
data:
  watchkeeper.json: |
    {{- .Files.Get "dashboards/watchkeeper.json" | trim | nindent 4 }}
{{- end }}
