{{- if .Values.prometheusRule.enabled }}
{{- $files := list "files/alerts.yaml" }}
{{- if .Values.prometheusRule.recordPodOwners }}
{{- if not .Values.metrics.pods }}
{{- fail "prometheusRule.recordPodOwners reads watchkeeper_pod_owner_info: set metrics.pods to true" }}
{{- end }}
{{- $files = append $files "files/pod-owners.yaml" }}
{{- end }}
{{- $groups := list }}
{{- range $files }}
{{- $groups = append $groups ($.Files.Get . | replace "__NAME__" (include "watchkeeper.fullname" $) | fromYaml) }}
{{- end }}
{{- $alerts := first $groups }}
{{- $choices := default dict .Values.prometheusRule.alerts }}
{{- $names := list }}
{{- $kept := list }}
{{- range $rule := $alerts.rules }}
{{- $choice := default dict (get $choices $rule.alert) }}
{{- $names = append $names $rule.alert }}
{{- if dig "enabled" true $choice }}
{{- $kept = append $kept (mergeOverwrite $rule (pick $choice "for" "labels" "annotations")) }}
{{- end }}
{{- end }}
{{- range keys $choices }}
{{- if not (has . $names) }}{{ fail (printf "prometheusRule.alerts.%s is no alert; they are %s" . (join ", " $names)) }}{{ end }}
{{- end }}
{{- $_ := set $alerts "rules" $kept }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "watchkeeper.metadata" (list . .Values.prometheusRule.labels) | nindent 2 }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
