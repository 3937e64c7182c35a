{{- include "fedbridge.checkValues" . }}
{{- if eq .Values.command "train" }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "fedbridge.labels" . | nindent 4 }}
spec:
  completionMode: Indexed
  completions: {{ .Values.workers }}
  parallelism: {{ .Values.workers }}
  backoffLimit: {{ int .Values.backoffLimit }}
  # The run directory's lock holds on one machine only, so a pod must be gone before its successor starts.
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - { type: DisruptionTarget, status: 'True' }
      - action: FailJob
        onExitCodes: { containerName: worker, operator: In, values: [1, 2] }
      # 138, when the peer is lost, and the codes of signals.
      - action: Count
        onExitCodes: { containerName: worker, operator: NotIn, values: [1, 2] }
  # Rank 0 writes the result. A worker that is restarted after that would wait for it in vain.
  successPolicy:
    rules:
      - succeededIndexes: '0'
  template:
    metadata:
      labels: {{- include "fedbridge.labels" . | nindent 8 }}
    spec:
      restartPolicy: Never
      subdomain: {{ .Release.Name | quote }}
      {{- include "fedbridge.pod" . | nindent 6 }}
          # No rank is given: the Job sets JOB_COMPLETION_INDEX.
          args:
            - train
            - --out=/volume/run
            - --workers={{ .Values.workers }}
            {{- if gt (int .Values.workers) 1 }}
            - --master-addr={{ include "fedbridge.hostPattern" . | replace "{rank}" "0" }}:29400
            - --cluster-token-file=/secrets/cluster-token/token
            {{- end }}
            {{- include "fedbridge.sharedArgs" . | nindent 12 }}
{{- end }}
