apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "fedbridge.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # Workers look for each other as they start.
  publishNotReadyAddresses: true
  selector: {{- include "fedbridge.selector" . | nindent 4 }}
{{- if .Values.listen.serviceType }}
{{- $serves := eq .Values.command "serve" }}
{{- range $rank := until (int (ternary .Values.serve.replicas .Values.workers $serves)) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $.Release.Name }}-{{ $rank }}
  labels: {{- include "fedbridge.labels" $ | nindent 4 }}
  annotations: {{- toYaml $.Values.listen.serviceAnnotations | nindent 4 }}
spec:
  type: {{ $.Values.listen.serviceType }}
  # A leader that serves is ready only once its follower has reached it.
  publishNotReadyAddresses: true
  selector: {{- include "fedbridge.selector" $ | nindent 4 }}
    {{ ternary "apps.kubernetes.io/pod-index" "batch.kubernetes.io/job-completion-index" (ne $.Values.command "train") }}: {{ quote $rank }}
  ports:
    - { name: link, port: {{ $.Values.listen.port }} }
{{- end }}
{{- end }}
