{{- if not (include "watchkeeper.jobAppliesSharedQuotas" .) }}
{{- range include "watchkeeper.sharedQuotaObjects" . | fromYamlArray }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
