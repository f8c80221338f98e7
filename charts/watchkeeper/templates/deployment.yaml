{{- $name := include "watchkeeper.fullname" . }}
{{- $serves := or .Values.api.enabled .Values.webhook.enabled }}
{{- $certificate := ternary .Values.tls.secretName "" $serves }}
{{- $clientCA := ternary .Values.webhook.clientCAConfigMap "" .Values.webhook.enabled }}
{{- $ports := merge (deepCopy (default dict .Values.ports)) (dict "metrics" 8080 "api" 8443 "webhook" 9443) }}
{{- if not (dig "enabled" true .Values.AsMap) }}
{{- fail "enabled is false, which only a parent chart can act on: give this dependency `condition: watchkeeper.enabled` in its Chart.yaml" }}
{{- end }}
{{- if eq $certificate (printf "%s-tls" $name) }}
{{- fail (printf "tls.secretName may not be %s, which the operator writes to: give your Secret another name" $certificate) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "watchkeeper.metadata" (list .) | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  strategy:
    {{- if .Values.hostNetwork }}
    {{- /* A further pod would need a further node, as it takes the same ports. */}}
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels:
      {{- include "watchkeeper.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "watchkeeper.labels" (list . .Values.podLabels) | nindent 8 }}
      {{- include "watchkeeper.annotations" (list . .Values.podAnnotations) | nindent 6 }}
    spec:
      serviceAccountName: {{ include "watchkeeper.serviceAccountName" . | quote }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      terminationGracePeriodSeconds: 30
      {{- include "watchkeeper.podFields" . | nindent 6 }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- $ours := dict "matchLabels" (include "watchkeeper.selectorLabels" $ | fromYaml) }}
        {{- range . }}
        - {{ set (deepCopy .) "labelSelector" (default $ours .labelSelector) | toYaml | indent 10 | trim }}
        {{- end }}
      {{- end }}
      containers:
        - name: watchkeeper
          {{- include "watchkeeper.containerFields" . | nindent 10 }}
          args:
            - run
            - --namespace={{ .Release.Namespace }}
            - --name={{ $name }}
            - --leader-elect
            - --metrics-addr=:{{ $ports.metrics }}
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
            {{- with .Values.clusterName }}
            - {{ printf "--cluster-name=%s" . | quote }}
            {{- end }}
            {{- with .Values.selector }}
            {{- $pairs := list }}
            {{- range $key, $value := . }}{{ $pairs = append $pairs (printf "%s=%s" $key $value) }}{{ end }}
            - {{ join "," $pairs | printf "--selector=%s" | quote }}
            {{- end }}
            {{- if .Values.api.enabled }}
            - --api-addr=:{{ $ports.api }}
            {{- end }}
            {{- if .Values.webhook.enabled }}
            - --webhook-addr=:{{ $ports.webhook }}
            {{- end }}
            {{- if not .Values.metrics.pods }}
            - --pod-metrics=false
            {{- end }}
            {{- if not .Values.metrics.workloads }}
            - --workload-metrics=false
            {{- end }}
            {{- if $certificate }}
            - --tls-cert-dir=/etc/watchkeeper/tls
            {{- else if $serves }}
            {{- range .Values.tls.extraNames }}
            - {{ printf "--tls-san=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- if $clientCA }}
            - --webhook-client-ca=/etc/watchkeeper/client-ca/ca.crt
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ $ports.metrics }}}
            {{- if .Values.api.enabled }}
            - {name: api, containerPort: {{ $ports.api }}}
            {{- end }}
            {{- if .Values.webhook.enabled }}
            - {name: webhook, containerPort: {{ $ports.webhook }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- if $serves }}
          {{- /* Requests keep coming until the pod has left the Service's endpoints on every node. */}}
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          {{- end }}
          {{- if or $certificate $clientCA .Values.extraVolumeMounts }}
          volumeMounts:
            {{- if $certificate }}
            - {name: tls, mountPath: /etc/watchkeeper/tls, readOnly: true}
            {{- end }}
            {{- if $clientCA }}
            - {name: client-ca, mountPath: /etc/watchkeeper/client-ca, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
      {{- if or $certificate $clientCA .Values.extraVolumes }}
      volumes:
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- with $certificate }}
        - name: tls
          secret:
            secretName: {{ quote . }}
        {{- end }}
        {{- with $clientCA }}
        - name: client-ca
          configMap:
            name: {{ quote . }}
        {{- end }}
      {{- end }}
