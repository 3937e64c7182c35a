{{- include "fedbridge.checkValues" . }}
{{- $secrets := dict "token" .Values.token.existingSecret }}
{{- if gt (int .Values.workers) 1 }}
  {{- $_ := set $secrets "cluster-token" .Values.clusterToken.existingSecret }}
{{- end }}
{{- if not .Values.insecure }}
  {{- $_ := set $secrets "tls" .Values.tls.existingSecret }}
{{- end }}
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
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: worker
          image: {{ .Values.image | quote }}
          args: {{- include "fedbridge.args" . | nindent 12 }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: run, mountPath: /volume }
            - { name: tmp, mountPath: /tmp }
            {{- if .Values.data.existingClaim }}
            - { name: data, mountPath: /data, readOnly: true }
            {{- end }}
            {{- range $name, $_ := $secrets }}
            - { name: {{ $name }}, mountPath: /secrets/{{ $name }}, readOnly: true }
            {{- end }}
      volumes:
        - name: run
          persistentVolumeClaim:
            claimName: {{ .Values.run.existingClaim | default (printf "%s-run" .Release.Name) | quote }}
        - name: tmp
          emptyDir: {}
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
