{{- if .Values.operator.enabled }}
{{- $name := printf "%s-operator" (include "furrow.name" . | trunc 47 | trimSuffix "-") }}
{{- $rules := .Files.Get "files/operator-rules.yaml" | fromYaml }}
{{- $namespaces := .Values.operator.namespaces | default (list .Release.Namespace) | uniq }}
{{- /* Releases of one name in different namespaces must not share a role. */}}
{{- $shared := printf "%s-%s" $name .Release.Namespace }}
{{- $grants := list (dict "kind" "Role" "name" (printf "%s-leader" $name) "namespace" .Release.Namespace "rules" $rules.own) }}
{{- if .Values.operator.allNamespaces }}
{{- $grants = append $grants (dict "kind" "ClusterRole" "name" $shared "rules" $rules.watched) }}
{{- else }}
{{- range $namespaces }}
{{- $grants = append $grants (dict "kind" "Role" "name" $shared "namespace" . "rules" $rules.watched) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "furrow.labels" . | nindent 4 }}
{{- range $grants }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "furrow.labels" $ | nindent 4 }}
rules: {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "furrow.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ .name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "furrow.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels: &pod
      # Another name than the server's, so that its Service never selects these pods.
      app.kubernetes.io/name: furrow-operator
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  template:
    metadata:
      labels: *pod
    spec:
      serviceAccountName: {{ $name }}
      # A Service named furrow would otherwise set FURROW_* variables.
      enableServiceLinks: false
      securityContext: {{- include "furrow.podSecurityContext" . | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: operator
          image: {{ include "furrow.image" . }}
          args: [operator]
          env:
            - name: FURROW_ADDRESS
              value: {{ include "furrow.address" . }}
            {{- with include "furrow.caFile" . }}
            - name: FURROW_CA_FILE
              value: {{ . }}
            {{- end }}
            - name: FURROW_LEADER_LEASE
              value: {{ $name }}
            {{- if not .Values.operator.allNamespaces }}
            - name: FURROW_NAMESPACE
              value: {{ join "," $namespaces | quote }}
            {{- end }}
          securityContext: {{- include "furrow.securityContext" . | nindent 12 }}
          resources: {{- toYaml .Values.operator.resources | nindent 12 }}
          volumeMounts: {{- include "furrow.caMount" . | nindent 12 }}
      volumes: {{- include "furrow.caVolume" . | nindent 8 }}
{{- end }}
