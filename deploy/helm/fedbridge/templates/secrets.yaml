{{- with .Values.token.value }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $.Release.Name }}-token
  labels: {{- include "fedbridge.labels" $ | nindent 4 }}
data:
  token: {{ b64enc . | quote }}
{{- end }}
{{- if and (gt (int .Values.workers) 1) (not .Values.clusterToken.existingSecret) }}
{{- $name := printf "%s-cluster-token" .Release.Name }}
{{- /* An upgrade keeps the token, so that a restarted worker can join those that still run. */}}
{{- $installed := lookup "v1" "Secret" .Release.Namespace $name }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "fedbridge.labels" . | nindent 4 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) $installed | quote }}
{{- end }}
{{- if .Values.tls.cert }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ .Release.Name }}-tls
  labels: {{- include "fedbridge.labels" . | nindent 4 }}
data:
  tls.crt: {{ b64enc .Values.tls.cert | quote }}
  tls.key: {{ b64enc .Values.tls.key | quote }}
  ca.crt: {{ b64enc .Values.tls.ca | quote }}
{{- end }}
