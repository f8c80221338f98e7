{{/* 53 characters, the longest release name, leave room for a suffix within a label's 63. */}}
{{- define "watchkeeper.fullname" -}}
{{- $chart := default "watchkeeper" .Values.nameOverride -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name $chart) (contains $chart .Release.Name) -}}
{{- $name = default $name .Values.fullnameOverride | trunc 53 | trimSuffix "-" -}}
{{- if not (regexMatch "^[a-z]([-a-z0-9]*[a-z0-9])?$" $name) -}}
{{- fail (printf "%q cannot name a Service: set fullnameOverride to a name that starts with a letter and has no dot" $name) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{/* For objects outside the release's namespace, where another release may have the same full name. */}}
{{- define "watchkeeper.globalName" -}}
{{ include "watchkeeper.fullname" . }}.{{ .Release.Namespace }}
{{- end -}}

{{- define "watchkeeper.selectorLabels" -}}
app.kubernetes.io/name: watchkeeper
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: operator
{{- end -}}

{{/* Takes the root and then any maps of labels. Earlier maps win, and the chart's selector labels win over all. */}}
{{- define "watchkeeper.labels" -}}
{{- $ := first . -}}
{{- $labels := include "watchkeeper.selectorLabels" $ | fromYaml -}}
{{- $standard := dict
  "app.kubernetes.io/version" $.Chart.AppVersion
  "app.kubernetes.io/managed-by" $.Release.Service
  "helm.sh/chart" (printf "%s-%s" $.Chart.Name $.Chart.Version | replace "+" "_" | trunc 63) -}}
{{- range concat (rest .) (list $standard $.Values.commonLabels) -}}
{{- $labels = merge $labels (default dict .) -}}
{{- end -}}
{{- toYaml $labels -}}
{{- end -}}

{{/* The field `annotations`, if there are any. Takes the root and then any maps of them. Earlier maps win. */}}
{{- define "watchkeeper.annotations" -}}
{{- $annotations := dict -}}
{{- range append (rest .) (first .).Values.commonAnnotations | reverse -}}
{{- /* `--set` makes a number of 8080, and a values file a float. */ -}}
{{- range $key, $value := . }}{{ $_ := set $annotations $key (ternary $value (toJson $value) (kindIs "string" $value)) }}{{ end -}}
{{- end -}}
{{- with $annotations }}{{ toYaml (dict "annotations" .) }}{{ end -}}
{{- end -}}

{{- define "watchkeeper.serviceAccountName" -}}
{{- $account := default dict .Values.serviceAccount -}}
{{- if and (not (dig "create" true $account)) (not $account.name) -}}
{{- fail "serviceAccount.create is false: set serviceAccount.name to the account that the operator's roles are for" -}}
{{- end -}}
{{- default (include "watchkeeper.fullname" .) $account.name -}}
{{- end -}}

{{/* The metadata of an object that has the full name. Takes what watchkeeper.labels takes. */}}
{{- define "watchkeeper.metadata" -}}
name: {{ include "watchkeeper.fullname" (first .) | quote }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "watchkeeper.labels" . | nindent 2 }}
{{ include "watchkeeper.annotations" (list (first .)) }}
{{- end -}}

{{/* The pod fields that the operator and the upgrade Job share. */}}
{{- define "watchkeeper.podFields" -}}
automountServiceAccountToken: true
{{- /* A Service named watchkeeper would otherwise set WATCHKEEPER_* variables, which the binary reads as flags. */}}
enableServiceLinks: false
{{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $.Values $field }}
{{ toYaml (dict $field .) }}
{{- end }}
{{- end }}
{{- with .Values.podSecurityContext }}
{{ toYaml (dict "securityContext" .) }}
{{- end }}
{{- end -}}

{{/* The container fields that they share. */}}
{{- define "watchkeeper.containerFields" -}}
{{- $image := .Values.image -}}
{{- if $image.digest -}}
image: {{ printf "%s@%s" $image.repository $image.digest | quote }}
{{- else if kindIs "float64" $image.tag -}}
{{- fail "image.tag was read as a number, which can change it (1.0 is 1). Quote it, or use --set-string." -}}
{{- else -}}
image: {{ printf "%s:%s" $image.repository (default .Chart.AppVersion $image.tag | toJson | trimAll "\"") | quote }}
{{- end }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- range $field, $value := dict "env" .Values.extraEnv "resources" .Values.resources "securityContext" .Values.securityContext }}
{{- with $value }}
{{ toYaml (dict $field .) }}
{{- end }}
{{- end }}
{{- end -}}

{{/* The release's FollowSets, as YAML of name: spec. */}}
{{- define "watchkeeper.followSets" -}}
{{- $sets := dict -}}
{{- range $name, $spec := .Values.followSets -}}
{{- if kindIs "map" $spec -}}
{{- $spec = deepCopy $spec -}}
{{- /* Server-side apply, which Helm 4 uses, stores a block that an upgrade has emptied as null, and that is off. */ -}}
{{- range $block, $default := dict "owners" (dict "enabled" true) "quota" (dict "mode" "Report") -}}
{{- $given := get $spec $block -}}
{{- if and (kindIs "map" $given) (empty $given) }}{{ $_ := set $spec $block $default }}{{ end -}}
{{- end -}}
{{- $_ := set $sets $name $spec -}}
{{- end -}}
{{- end -}}
{{- if and (not .Values.followSets) .Values.defaultFollowSet.enabled -}}
{{- $quota := dict "mode" .Values.quota.mode -}}
{{- if .Values.quota.replenishOnNewerKubernetes }}{{ $_ := set $quota "replenishOnNewerKubernetes" true }}{{ end -}}
{{- $_ := set $sets "default" (dict "presets" (list "Workloads") "owners" (dict "enabled" true) "quota" $quota) -}}
{{- end -}}
{{- toYaml $sets -}}
{{- end -}}

{{/* The release's QuotaRules, as YAML of name: spec. */}}
{{- define "watchkeeper.quotaRules" -}}
{{- $rules := dict -}}
{{- if .Values.openshift.imageStreamRules.enabled -}}
{{- range $name, $spec := .Files.Get "files/imagestream-rules.yaml" | fromYaml -}}
{{- $_ := set $rules $name (merge $spec (pick $.Values.openshift.imageStreamRules "enforcement")) -}}
{{- end -}}
{{- end -}}
{{- range $project, $choice := .Values.shippedRules -}}
{{- if $choice.enabled -}}
{{- range $name, $spec := $.Files.Get (printf "files/rules/%s.yaml" $project) | fromYaml -}}
{{- $_ := set $rules $name (merge $spec (pick $choice "enforcement")) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- range $name, $spec := .Values.quotaRules -}}
{{- if $spec -}}
{{- if and $spec.sum $spec.distinct }}{{ fail (printf "quotaRules.%s has both sum and distinct: keep one" $name) }}{{ end -}}
{{- $_ := set $rules $name $spec -}}
{{- end -}}
{{- end -}}
{{- toYaml $rules -}}
{{- end -}}

{{/* The release's SharedQuotas, as YAML of name: spec. */}}
{{- define "watchkeeper.sharedQuotas" -}}
{{- $quotas := dict -}}
{{- range $name, $spec := .Values.sharedQuotas -}}
{{- if $spec -}}
{{- /* The CRD takes a whole number or a text, and not 0.5. */ -}}
{{- $hard := dict -}}
{{- range $key, $limit := $spec.hard }}{{ $_ := set $hard $key (toJson $limit | trimAll "\"") }}{{ end -}}
{{- $_ := set $quotas $name (set (deepCopy $spec) "hard" $hard) -}}
{{- end -}}
{{- end -}}
{{- toYaml $quotas -}}
{{- end -}}

{{/* The same as a YAML list of objects. They are marked as Helm would, so that it takes over those of the Job. */}}
{{- define "watchkeeper.sharedQuotaObjects" -}}
{{- $objects := list -}}
{{- $marks := dict "meta.helm.sh/release-name" .Release.Name "meta.helm.sh/release-namespace" .Release.Namespace -}}
{{- range $name, $spec := include "watchkeeper.sharedQuotas" . | fromYaml -}}
{{- $metadata := dict
  "name" (include "watchkeeper.customName" (list $ $name))
  "labels" (include "watchkeeper.customLabels" $ | fromYaml)
  "annotations" (include "watchkeeper.annotations" (list $ $marks) | fromYaml).annotations -}}
{{- $objects = append $objects (dict "apiVersion" "watchkeeper.dev/v1" "kind" "SharedQuota" "metadata" $metadata "spec" $spec) -}}
{{- end -}}
{{- toYaml $objects -}}
{{- end -}}

{{/*
Not empty in the upgrade that adds their CRD. Helm looks up every kind before it runs a hook, so there the Job that adds
the CRD has to apply the SharedQuotas too.
*/}}
{{- define "watchkeeper.jobAppliesSharedQuotas" -}}
{{- $isServed := .Capabilities.APIVersions.Has "watchkeeper.dev/v1/SharedQuota" -}}
{{- $areAny := include "watchkeeper.sharedQuotas" . | fromYaml -}}
{{- if and $areAny .Release.IsUpgrade .Values.crds.upgradeJob.enabled (not $isServed) }}true{{ end -}}
{{- end -}}

{{/* The name of a FollowSet, QuotaRule or SharedQuota. Takes the root and its key. A selector means that there are other releases. */}}
{{- define "watchkeeper.customName" -}}
{{- $ := first . -}}
{{ last . }}{{ if $.Values.selector }}.{{ include "watchkeeper.globalName" $ }}{{ end }}
{{- end -}}

{{/* Their labels. The selector wins even over the chart's own, or the operator would not see them. */}}
{{- define "watchkeeper.customLabels" -}}
{{- $labels := include "watchkeeper.labels" (list .) | fromYaml -}}
{{- range $key, $value := .Values.selector }}{{ $_ := set $labels $key $value }}{{ end -}}
{{- toYaml $labels -}}
{{- end -}}
