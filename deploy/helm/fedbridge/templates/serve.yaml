{{- if eq .Values.command "serve" }}
{{- $serve := .Values.serve }}
{{- $from := printf "/volume/%s" $serve.from }}
{{- $isLeader := eq .Values.role "leader" }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "fedbridge.labels" . | nindent 4 }}
spec:
  serviceName: {{ .Release.Name | quote }}
  replicas: {{ $serve.replicas }}
  # A leader is ready only once its follower is there, which must not hold up the other pods.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "fedbridge.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "fedbridge.labels" . | nindent 8 }}
    spec:
      {{- include "fedbridge.pod" . | nindent 6 }}
          env:
            - name: POD_INDEX
              valueFrom:
                fieldRef: { fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']" }
          args:
            - serve
            - {{ printf "--from=%s" $from | quote }}
            - --worker-rank=$(POD_INDEX)
            {{- if $isLeader }}
            - --http=0.0.0.0:{{ $serve.httpPort }}
            - --http-token-file=/secrets/http-token/token
            {{- end }}
            {{- if $serve.httpTlsSecret }}
            - --http-cert=/secrets/http-tls/tls.crt
            - --http-key=/secrets/http-tls/tls.key
            {{- end }}
            {{- with $serve.lookupUrl }}
            - {{ printf "--lookup-url=%s" . | quote }}
            {{- end }}
            {{- if $serve.lookupTokenSecret }}
            - --lookup-token-file=/secrets/lookup-token/token
            {{- end }}
            {{- include "fedbridge.sharedArgs" . | nindent 12 }}
          # It asks whether the process answers, and not after the peer: a restart would not bring that back.
          livenessProbe:
            exec:
              command: [sh, -c, 'fedbridge status --json "$0" | grep -q ''"state":"running"''', {{ quote $from }}]
            initialDelaySeconds: 30
            periodSeconds: 30
            timeoutSeconds: 10
          {{- if $isLeader }}
          ports:
            - { name: http, containerPort: {{ $serve.httpPort }} }
          readinessProbe:
            httpGet: { path: /healthz, port: http, scheme: {{ ternary "HTTP" "HTTPS" (empty $serve.httpTlsSecret) }} }
            periodSeconds: 1
            failureThreshold: 1
          # The Service goes on sending connections to a pod for a moment after it is told to stop.
          lifecycle:
            preStop: { sleep: { seconds: 5 } }
          {{- end }}
{{- if $isLeader }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-http
  labels: {{- include "fedbridge.labels" . | nindent 4 }}
spec:
  type: {{ $serve.serviceType }}
  selector: {{- include "fedbridge.selector" . | nindent 4 }}
  ports:
    - { name: http, port: {{ $serve.httpPort }}, targetPort: http }
{{- end }}
{{- end }}
