{{/* `plural` or `plural.group` for any spelling. Takes the table of resources and the spelling. */}}
{{- define "watchkeeper.canonical" -}}
{{- $name := last . | trim | lower -}}
{{- $parts := splitn "." 2 $name -}}
{{- $found := "" -}}
{{- range (first .).builtins -}}
  {{- if and (not $found) (has $parts._0 (append .aliases .plural)) (eq (default .group $parts._1) .group) -}}
    {{- $found = printf "%s.%s" .plural .group | trimSuffix "." -}}
  {{- end -}}
{{- end -}}
{{- default $name $found -}}
{{- end -}}

{{/*
What a FollowSet's `namespaces` comes to, as YAML: whether it is `exact`, its `names` if so, and whether matching it
`readsNamespaces`.
*/}}
{{- define "watchkeeper.scope" -}}
{{- $include := default list .include -}}
{{- $exclude := default list .exclude -}}
{{- $names := list -}}
{{- range $name := $include -}}
  {{- $kept := true -}}
  {{- range $exclude -}}
    {{- if regexMatch (printf "^%s$" (. | replace "*" ".*" | replace "?" ".")) $name }}{{ $kept = false }}{{ end -}}
  {{- end -}}
  {{- if $kept }}{{ $names = append $names $name }}{{ end -}}
{{- end -}}
exact: {{ and (not (empty $include)) (not (regexMatch "[*?]" (join "," $include))) }}
readsNamespaces: {{ or (not (empty .selector)) (regexMatch "[*?]" (join "," $include)) }}
names: {{ toJson $names }}
{{- end -}}

{{/*
The rights that the release's FollowSets, QuotaRules and SharedQuotas need, as YAML of namespace: resource: verbs, with "*" for
cluster-wide.
*/}}
{{- define "watchkeeper.grants" -}}
{{- $table := .Files.Get "files/resources.yaml" | fromYaml -}}
{{- $clusterScoped := list -}}
{{- range $table.builtins -}}
  {{- if .clusterScoped -}}
    {{- $clusterScoped = append $clusterScoped (printf "%s.%s" .plural .group | trimSuffix ".") -}}
  {{- end -}}
{{- end -}}
{{- $read := list "get" "list" "watch" -}}
{{- $namespaced := .Values.rbac.namespaced -}}

{{- $ruleResources := list -}}
{{- range $name, $rule := include "watchkeeper.quotaRules" . | fromYaml -}}
  {{- $resource := include "watchkeeper.canonical" (list $table $rule.resource) -}}
  {{- if eq $resource "secrets" -}}
    {{- fail (printf "quotaRules.%s: a QuotaRule may not evaluate Secrets; use the quota key count/secrets" $name) -}}
  {{- end -}}
  {{- $ruleResources = append $ruleResources $resource -}}
{{- end -}}

{{- /* No key of a SharedQuota grants anything on Secrets. */ -}}
{{- $shared := include "watchkeeper.sharedQuotas" . | fromYaml -}}
{{- $counted := list -}}
{{- range $shared -}}
  {{- range $key, $_ := .hard -}}
    {{- if and (or (hasPrefix "count/" $key) (eq $key "configmaps")) (ne $key "count/secrets") -}}
      {{- $counted = append $counted (trimPrefix "count/" $key) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- $grants := dict "*" dict -}}
{{- range $name, $set := include "watchkeeper.followSets" . | fromYaml -}}
{{- if not $set.cluster -}}
  {{- $excluded := list -}}
  {{- range $set.excludeResources -}}
    {{- $excluded = append $excluded (include "watchkeeper.canonical" (list $table .)) -}}
  {{- end -}}

  {{- $followed := list -}}
  {{- $needs := list -}}
  {{- $scope := include "watchkeeper.scope" (default dict $set.namespaces) | fromYaml -}}
  {{- if $set.presets }}{{ $followed = $table.workloads }}{{ end -}}
  {{- if has "Standard" (default list $set.presets) }}{{ $followed = concat $followed $table.standard }}{{ end -}}
  {{- $owners := and (kindIs "map" $set.owners) (dig "enabled" true $set.owners) -}}
  {{- /* Quota usage is told by workload, so quota walks owners too. */ -}}
  {{- if or $owners (kindIs "map" $set.quota) -}}
    {{- $followed = concat $followed $table.workloads -}}
    {{- range concat (default list $.Values.rbac.ownerResources) (default list $.Values.rbac.extraOwnerResources) -}}
      {{- $followed = append $followed (include "watchkeeper.canonical" (list $table .)) -}}
    {{- end -}}
    {{- if not $namespaced }}{{ $followed = append $followed "nodes" }}{{ end -}}
  {{- end -}}
  {{- if kindIs "map" $set.quota -}}
    {{- $followed = concat $followed $table.quota $ruleResources $counted -}}
    {{- /* SharedQuotas select from these, also those that do not come with the release. */ -}}
    {{- if or $shared (not $namespaced) }}{{ $needs = append $needs (list "namespaces" $read $scope) }}{{ end -}}
    {{- if not (has "resourcequotas" $excluded) -}}
      {{- $needs = append $needs (list "events.events.k8s.io" (list "create" "patch") $scope) -}}
      {{- if or $ruleResources (eq (toString $set.quota.mode) "Replenish") -}}
        {{- $needs = append $needs (list "resourcequotas/status" (list "update") $scope) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
  {{- range $followed -}}
    {{- if not (has . $excluded) }}{{ $needs = append $needs (list . $read $scope) }}{{ end -}}
  {{- end -}}
  {{- if $scope.readsNamespaces }}{{ $needs = append $needs (list "namespaces" $read $scope) }}{{ end -}}
  {{- range $set.resources -}}
    {{- $resource := include "watchkeeper.canonical" (list $table .resource) -}}
    {{- $own := $scope -}}
    {{- with .namespaces }}{{ $own = include "watchkeeper.scope" . | fromYaml }}{{ end -}}
    {{- if not (has $resource $excluded) -}}
      {{- $needs = append $needs (list $resource $read $own) -}}
      {{- if $own.readsNamespaces }}{{ $needs = append $needs (list "namespaces" $read $own) }}{{ end -}}
    {{- end -}}
  {{- end -}}

  {{- range $needs -}}
    {{- $resource := index . 0 -}}
    {{- $verbs := index . 1 -}}
    {{- $where := index . 2 -}}
    {{- $namespaces := list "*" -}}
    {{- if has $resource $clusterScoped -}}
    {{- else if and $where.exact (or $namespaced (eq $resource "secrets")) -}}
      {{- $namespaces = $where.names -}}
    {{- else if $namespaced -}}
      {{- fail (printf "rbac.namespaced needs every FollowSet to name its namespaces exactly, and %q does not: in followSets, give each a namespaces.include of plain names, with no glob" $name) -}}
    {{- end -}}
    {{- range $namespaces -}}
      {{- $here := default dict (get $grants .) -}}
      {{- $_ := set $here $resource (concat (default list (get $here $resource)) $verbs | uniq | sortAlpha) -}}
      {{- $_ := set $grants . $here -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}
{{- toYaml $grants -}}
{{- end -}}

{{/* Policy rules, one for each group and set of verbs, from a map of resource: verbs. */}}
{{- define "watchkeeper.policyRules" -}}
{{- $rules := dict -}}
{{- range $resource, $verbs := . -}}
  {{- $parts := splitn "." 2 $resource -}}
  {{- $group := default "" $parts._1 -}}
  {{- $key := printf "%s %s" $group (join "," $verbs) -}}
  {{- $rule := default (dict "group" $group "verbs" $verbs "resources" list) (get $rules $key) -}}
  {{- $_ := set $rules $key (set $rule "resources" (append $rule.resources $parts._0)) -}}
{{- end -}}
{{- range $rules }}
- apiGroups: [{{ quote .group }}]
  resources: {{ toJson .resources }}
  verbs: {{ toJson .verbs }}
{{- end -}}
{{- end -}}

{{/* Binds a role to the operator. Takes the root, the role's kind and name, and a namespace or "" for cluster-wide. */}}
{{- define "watchkeeper.binding" -}}
{{- $ := first . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if last . }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  name: {{ index . 2 | quote }}
  {{- with last . }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "watchkeeper.labels" (list $) | nindent 4 }}
  {{- include "watchkeeper.annotations" (list $) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ index . 1 }}
  name: {{ index . 2 | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "watchkeeper.serviceAccountName" $ | quote }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end -}}
