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
{{- if or (ne (empty .Values.data.existingClaim) (empty .Values.data.path)) (and .Values.data.model (not .Values.data.path)) }}
  {{- fail "Set both data.existingClaim and data.path." }}
{{- end }}
{{- if has "--fresh" .Values.args }}
  {{- fail "With --fresh in args, every restart would start over. Give the run a new volume instead." }}
{{- end }}
{{- end }}

{{/* No rank is given: the Job sets JOB_COMPLETION_INDEX. */}}
{{- define "fedbridge.args" -}}
{{- $hosts := include "fedbridge.hostPattern" . -}}
- train
- --role={{ .Values.role }}
- --out=/volume/run
- --token-file=/secrets/token/token
- --workers={{ .Values.workers }}
{{- if gt (int .Values.workers) 1 }}
- --master-addr={{ replace "{rank}" "0" $hosts }}:29400
- --cluster-token-file=/secrets/cluster-token/token
{{- end }}
{{- if .Values.listen.enabled }}
- --listen={{ $hosts }}:{{ .Values.listen.port }}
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
