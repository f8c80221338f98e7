apiVersion: v1
kind: Service
metadata:
  {{- include "watchkeeper.metadata" (list .) | nindent 2 }}
spec:
  selector:
    {{- include "watchkeeper.selectorLabels" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
    {{- if .Values.api.enabled }}
    - {name: api, port: 8443, targetPort: api}
    {{- end }}
    {{- if .Values.webhook.enabled }}
    - {name: webhook, port: 443, targetPort: webhook}
    {{- end }}
