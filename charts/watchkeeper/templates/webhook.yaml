{{- if .Values.webhook.enabled }}
{{- /*
The operator fills in `webhooks`. It may patch this object but not create it, so it cannot bring it back during an
uninstall.
*/}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ include "watchkeeper.globalName" . | quote }}
  labels:
    {{- include "watchkeeper.labels" (list .) | nindent 4 }}
  {{- include "watchkeeper.annotations" (list $) | nindent 2 }}
{{- end }}
