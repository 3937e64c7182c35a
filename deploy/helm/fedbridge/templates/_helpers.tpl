{{- define "fedbridge.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "fedbridge.labels" -}}
{{ include "fedbridge.selector" . }}
app.kubernetes.io/component: {{ .Values.role }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/*
The pods' names, with {rank} for the index. A worker listens at its own, and the kubelet writes only the full name to
the pod's /etc/hosts: a shorter one would need DNS, which learns of a new pod late.
*/}}
{{- define "fedbridge.hostPattern" -}}
{{ .Release.Name }}-{rank}.{{ .Release.Name }}.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* What the schema cannot say in a message that helps. */}}
{{- define "fedbridge.checkValues" -}}
{{- $pems := compact (list .Values.tls.cert .Values.tls.key .Values.tls.ca) }}
{{- if not (regexMatch "^[a-z][-a-z0-9]*$" .Release.Name) }}
  {{- fail "The release's name becomes a host name. Start it with a letter, and leave out dots." }}
{{- end }}
{{- if eq (empty .Values.token.value) (empty .Values.token.existingSecret) }}
  {{- fail "Set either token.value or token.existingSecret." }}
{{- end }}
{{- if and $pems (or .Values.tls.existingSecret (ne (len $pems) 3)) }}
  {{- fail "Set either all of tls.cert, tls.key and tls.ca, or tls.existingSecret." }}
{{- end }}
{{- if eq .Values.insecure (not (empty (or $pems .Values.tls.existingSecret))) }}
  {{- fail "Either set tls (see fedbridge keygen), or accept clear text with insecure=true." }}
{{- end }}
{{- if and (not .Values.listen.enabled) (or (not .Values.peer) .Values.listen.serviceType) }}
  {{- fail "With listen.enabled=false, set peer and leave listen.serviceType empty." }}
{{- end }}
{{- if eq .Values.command "server" }}
  {{- if not .Values.server.policy }}
    {{- fail "server needs server.policy, the content of server.json." }}
  {{- end }}
  {{- if or (gt (int .Values.workers) 1) .Values.data.path .Values.data.model }}
    {{- fail "workers, data.path and data.model are not for server. Name the data in server.policy." }}
  {{- end }}
{{- else if or (ne (empty .Values.data.existingClaim) (empty .Values.data.path)) (and .Values.data.model (not .Values.data.path)) }}
  {{- fail "Set both data.existingClaim and data.path." }}
{{- end }}
{{- if has "--fresh" .Values.args }}
  {{- fail "With --fresh in args, every restart would start over. Give the run a new volume instead." }}
{{- end }}
{{- if eq .Values.command "serve" }}
  {{- if not .Values.run.existingClaim }}
    {{- fail "serve needs a finished run. Name its claim in run.existingClaim." }}
  {{- end }}
  {{- if or (gt (int .Values.workers) 1) .Values.data.model }}
    {{- fail "workers and data.model are for train. For several pairs of pods, set serve.replicas." }}
  {{- end }}
  {{- if and (gt (int .Values.serve.replicas) 1) .Values.peer (not (regexMatch ",|[{]rank[}]" .Values.peer)) }}
    {{- fail "Each replica needs a peer of its own. Give peer a list, or a pattern with {rank}." }}
  {{- end }}
  {{- if and (eq .Values.role "leader") (or (not .Values.serve.httpTokenSecret) .Values.serve.lookupUrl) }}
    {{- fail "The leader needs serve.httpTokenSecret, and has no serve.lookupUrl." }}
  {{- end }}
  {{- if and (eq .Values.role "follower") (eq (empty .Values.data.path) (empty .Values.serve.lookupUrl)) }}
    {{- fail "The follower needs either data.path or serve.lookupUrl." }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The Secrets that a pod mounts, by their directory under /secrets. An empty name is one that the chart makes. */}}
{{- define "fedbridge.secrets" -}}
token: {{ quote .Values.token.existingSecret }}
{{- if gt (int .Values.workers) 1 }}
cluster-token: {{ quote .Values.clusterToken.existingSecret }}
{{- end }}
{{- if not .Values.insecure }}
tls: {{ quote .Values.tls.existingSecret }}
{{- end }}
{{- if eq .Values.command "serve" }}
{{- $serve := .Values.serve }}
{{- range $name, $existing := dict "http-token" $serve.httpTokenSecret "http-tls" $serve.httpTlsSecret "lookup-token" $serve.lookupTokenSecret }}
{{- if $existing }}
{{ $name }}: {{ quote $existing }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* The flags that all commands share. */}}
{{- define "fedbridge.sharedArgs" -}}
- --role={{ .Values.role }}
- --token-file=/secrets/token/token
{{- if .Values.listen.enabled }}
- --listen={{ include "fedbridge.hostPattern" . }}:{{ .Values.listen.port }}
{{- else }}
- --no-listen
{{- end }}
{{- with .Values.peer }}
- {{ printf "--peer=%s" . | quote }}
{{- end }}
{{- if .Values.insecure }}
- --insecure
{{- else }}
- --tls-cert=/secrets/tls/tls.crt
- --tls-key=/secrets/tls/tls.key
- --tls-ca=/secrets/tls/ca.crt
{{- end }}
{{- with .Values.data.path }}
- {{ printf "--data=/data/%s" . | quote }}
{{- end }}
{{- with .Values.data.model }}
- {{ printf "--model=/data/%s" . | quote }}
{{- end }}
{{- range .Values.args }}
- {{ quote . }}
{{- end }}
{{- end }}

{{/* What the pods of all commands share. It ends within the one container, so that a template can add to that. */}}
{{- define "fedbridge.pod" -}}
{{- $secrets := include "fedbridge.secrets" . | fromYaml }}
{{- $isReadOnly := eq .Values.command "serve" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
{{- with get $.Values $key }}
{{ $key }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
volumes:
  - name: run
    persistentVolumeClaim:
      claimName: {{ .Values.run.existingClaim | default (printf "%s-run" .Release.Name) | quote }}
      {{- if $isReadOnly }}
      readOnly: true
      {{- end }}
  - name: tmp
    emptyDir: {}
  {{- if eq .Values.command "server" }}
  - name: policy
    configMap: { name: {{ .Release.Name }}-policy }
  {{- end }}
  {{- with .Values.data.existingClaim }}
  - name: data
    persistentVolumeClaim: { claimName: {{ quote . }}, readOnly: true }
  {{- end }}
  {{- range $name, $existing := $secrets }}
  - name: {{ $name }}
    secret:
      secretName: {{ $existing | default (printf "%s-%s" $.Release.Name $name) | quote }}
      defaultMode: 288 # 0440
  {{- end }}
containers:
  - name: worker
    image: {{ .Values.image | quote }}
    resources: {{- toYaml .Values.resources | nindent 6 }}
    terminationMessagePolicy: FallbackToLogsOnError
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: { drop: [ALL] }
    volumeMounts:
      - { name: run, mountPath: /volume{{ if $isReadOnly }}, readOnly: true{{ end }} }
      - { name: tmp, mountPath: /tmp }
      {{- if eq .Values.command "server" }}
      - { name: policy, mountPath: /volume/server.json, subPath: server.json, readOnly: true }
      {{- end }}
      {{- if .Values.data.existingClaim }}
      - { name: data, mountPath: /data, readOnly: true }
      {{- end }}
      {{- range $name, $_ := $secrets }}
      - { name: {{ $name }}, mountPath: /secrets/{{ $name }}, readOnly: true }
      {{- end }}
{{- end }}
