{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "watchkeeper.metadata" (list .) | nindent 2 }}
spec:
  {{- /* Without the component, so that the egress rules serve the upgrade Job too. */}}
  podSelector:
    matchLabels:
      {{- omit (include "watchkeeper.selectorLabels" . | fromYaml) "app.kubernetes.io/component" | toYaml | nindent 6 }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
  ingress:
    {{- range $port, $on := dict "metrics" true "api" .Values.api.enabled "webhook" .Values.webhook.enabled }}
    {{- if $on }}
    - ports:
        - {port: {{ $port }}, protocol: TCP}
      {{- with get $.Values.networkPolicy (printf "%sFrom" $port) }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
    {{- end }}
  {{- with .Values.networkPolicy.egress }}
  egress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
