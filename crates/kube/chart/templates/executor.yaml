{{- if .Values.executor.enabled }}
{{- $own := .Values.executor }}
{{- $it := list $ "executor" }}
{{- if and .Values.server.enabled $own.existingSecret (eq $own.existingSecret .Values.server.existingSecret) }}
{{- fail "Give executor.existingSecret a Secret of its own. The server's would bring the master key to where jobs run." }}
{{- end }}
{{- $settings := dict "FURROW_ADDRESS" (include "furrow.address" .) "FURROW_SLOTS" $own.slots }}
{{- include "furrow.serviceAccount" $it }}
---
{{- /* A pod gets its predecessor's work folder, and hands in what a crash left there. */}}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "furrow.metadata" $it | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  serviceName: {{ include "furrow.name" . }}-executor
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "furrow.componentLabels" $it | nindent 6 }}
  template:
    {{- include "furrow.pod" $it | nindent 4 }}
      terminationGracePeriodSeconds: {{ int $own.terminationGracePeriodSeconds }}
      containers:
        - args: [executor]
          {{- include "furrow.container" (list $ "executor" $settings (list "FURROW_EXECUTOR_TOKEN")) | nindent 10 }}
          volumeMounts:
            {{- include "furrow.caMount" . | nindent 12 }}
            {{- include "furrow.workMounts" $own | nindent 12 }}
      volumes:
        {{- include "furrow.caVolume" . | nindent 8 }}
        {{- if not $own.persistence.enabled }}
        - { name: work, emptyDir: {} }
        {{- end }}
        - { name: tmp, emptyDir: {} }
        {{- with $own.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
  {{- if $own.persistence.enabled }}
  volumeClaimTemplates:
    - metadata: { name: work }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $own.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ quote $own.persistence.size }} }
  {{- end }}
{{- end }}
