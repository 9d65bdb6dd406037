{{- if .Values.launcher.enabled }}
{{- $own := .Values.launcher }}
{{- $it := list $ "launcher" }}
{{- $name := print (include "furrow.name" .) "-launcher" }}
{{- $jobs := $own.namespace | default .Release.Namespace | toString }}
{{- if and .Values.server.enabled (eq $jobs .Release.Namespace) }}
{{- fail "Set launcher.namespace to another namespace than the server's. A Job there could mount the Secret with the master key." }}
{{- end }}
{{- $settings := dict "FURROW_ADDRESS" (include "furrow.address" .) "FURROW_NAMESPACE" $jobs "FURROW_IMAGE" ($own.image | default (include "furrow.image" .)) "FURROW_START_TIMEOUT" $own.startTimeout }}
{{- include "furrow.serviceAccount" $it }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote $jobs }}
  labels: {{- include "furrow.componentLabels" $it | nindent 4 }}
rules: {{- .Files.Get "files/launcher-rules.yaml" | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote $jobs }}
  labels: {{- include "furrow.componentLabels" $it | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }} }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }} }
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "furrow.metadata" $it | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  selector:
    matchLabels: {{- include "furrow.componentLabels" $it | nindent 6 }}
  template:
    {{- include "furrow.pod" $it | nindent 4 }}
      containers:
        - args: [launcher]
          {{- include "furrow.container" (list $ "launcher" $settings (list "FURROW_EXECUTOR_TOKEN")) | nindent 10 }}
          volumeMounts:
            {{- include "furrow.caMount" . | nindent 12 }}
            {{- with $own.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        {{- include "furrow.caVolume" . | nindent 8 }}
        {{- with $own.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
