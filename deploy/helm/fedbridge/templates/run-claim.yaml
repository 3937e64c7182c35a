{{- if not .Values.run.existingClaim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ .Release.Name }}-run
  labels: {{- include "fedbridge.labels" . | nindent 4 }}
  annotations:
    # It holds the trained model.
    helm.sh/resource-policy: keep
spec:
  accessModes:
    - {{ .Values.run.accessMode | default (ternary "ReadWriteMany" "ReadWriteOnce" (gt (int .Values.workers) 1)) }}
  {{- with .Values.run.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.run.size | quote }}
{{- end }}
