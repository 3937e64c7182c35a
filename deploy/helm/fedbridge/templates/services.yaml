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
{{- range $rank := until (int .Values.workers) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $.Release.Name }}-{{ $rank }}
  labels: {{- include "fedbridge.labels" $ | nindent 4 }}
  annotations: {{- toYaml $.Values.listen.serviceAnnotations | nindent 4 }}
spec:
  type: {{ $.Values.listen.serviceType }}
  selector: {{- include "fedbridge.selector" $ | nindent 4 }}
    batch.kubernetes.io/job-completion-index: {{ quote $rank }}
  ports:
    - { name: link, port: {{ $.Values.listen.port }} }
{{- end }}
{{- end }}
