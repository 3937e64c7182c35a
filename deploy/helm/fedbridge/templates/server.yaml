{{- if eq .Values.command "server" }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-policy
  labels: {{- include "fedbridge.labels" . | nindent 4 }}
data:
  server.json: {{ toPrettyJson .Values.server.policy | quote }}
---
# One pod, which is gone before its successor starts: the lock on the server's directory holds on one machine only.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "fedbridge.labels" . | nindent 4 }}
spec:
  serviceName: {{ .Release.Name | quote }}
  replicas: 1
  selector:
    matchLabels: {{- include "fedbridge.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "fedbridge.labels" . | nindent 8 }}
      annotations:
        # A new policy restarts the pod, and its jobs resume.
        checksum/policy: {{ toJson .Values.server.policy | sha256sum | quote }}
    spec:
      {{- include "fedbridge.pod" . | nindent 6 }}
          args:
            - server
            - --dir=/volume
            {{- if .Values.server.page }}
            - --http=8080
            {{- end }}
            {{- include "fedbridge.sharedArgs" . | nindent 12 }}
          livenessProbe:
            exec:
              command: [fedbridge, jobs, list, --dir=/volume]
            initialDelaySeconds: 30
            periodSeconds: 30
            timeoutSeconds: 10
{{- end }}
