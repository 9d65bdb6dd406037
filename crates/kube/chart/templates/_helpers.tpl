{{/* Cut so that "-executor" fits: a StatefulSet with a name over 52 characters makes no pods. */}}
{{- define "furrow.name" -}}
{{ contains "furrow" .Release.Name | ternary .Release.Name (print .Release.Name "-furrow") | trunc 43 | trimSuffix "-" }}
{{- end }}

{{/* Without a version, because selectors use them too and cannot change. */}}
{{- define "furrow.labels" -}}
app.kubernetes.io/name: furrow
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "furrow.image" -}}
{{ required "Set image.repository to where you pushed the image that the Dockerfile builds." .Values.image.repository }}:
{{- $tag := .Values.image.tag | default .Chart.AppVersion }}
{{- if kindIs "float64" $tag }}{{ fail "Put image.tag in quotes. YAML reads it as a number, which may change it." }}{{ end }}
{{- $tag }}
{{- end }}

{{/* In full, because the launcher hands it to pods in another namespace. */}}
{{- define "furrow.host" -}}
{{ include "furrow.name" . }}.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* The Secret with the servers' certificate. A release without a server may have none. */}}
{{- define "furrow.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (.Values.server.enabled | ternary (print (include "furrow.name" .) "-internal-tls") "") }}
{{- end }}

{{/* These three make a pod trust the servers. It gets the authority's certificate, and never the servers' key. */}}
{{- define "furrow.caVolume" -}}
{{- with include "furrow.tlsSecret" . -}}
- { name: furrow-ca, secret: { secretName: {{ quote . }}, items: [{ key: ca.crt, path: ca.crt }] } }
{{- end }}
{{- end }}

{{- define "furrow.caMount" -}}
{{- if include "furrow.tlsSecret" . -}}
- { name: furrow-ca, mountPath: /etc/furrow/internal-ca, readOnly: true }
{{- end }}
{{- end }}

{{- define "furrow.caFile" -}}
{{- if include "furrow.tlsSecret" . }}/etc/furrow/internal-ca/ca.crt{{ end }}
{{- end }}

{{- define "furrow.address" -}}
{{- if .Values.server.enabled | and (not .Values.address) -}}
https://{{ include "furrow.host" . }}:8443
{{- else -}}
{{ required "Set address to the server's URL, since server.enabled is false." .Values.address }}
{{- end }}
{{- end }}

{{- define "furrow.podSecurityContext" -}}
runAsNonRoot: true
runAsUser: 10001
runAsGroup: 10001
fsGroup: 10001
fsGroupChangePolicy: OnRootMismatch
seccompProfile:
  type: RuntimeDefault
{{- end }}

{{- define "furrow.securityContext" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
{{- end }}

{{/* The templates below take (list $ COMPONENT), where COMPONENT is server, executor or launcher. */}}

{{- define "furrow.componentLabels" -}}
{{ include "furrow.labels" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "furrow.metadata" -}}
name: {{ include "furrow.name" (first .) }}-{{ last . }}
namespace: {{ quote (first .).Release.Namespace }}
labels: {{- include "furrow.componentLabels" . | nindent 2 }}
{{- end }}

{{- define "furrow.serviceAccount" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "furrow.metadata" . | nindent 2 }}
  {{- with (get (first .).Values (last .)).serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* A pod template, up to the middle of its spec. */}}
{{- define "furrow.pod" -}}
{{- $root := first . }}
{{- $own := get $root.Values (last .) -}}
metadata:
  labels: {{- merge (include "furrow.componentLabels" . | fromYaml) $own.podLabels | toYaml | nindent 4 }}
  {{- with $own.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  serviceAccountName: {{ include "furrow.name" $root }}-{{ last . }}
  automountServiceAccountToken: {{ eq (last .) "launcher" }}
  {{- /* They would add variables that begin with FURROW_. */}}
  enableServiceLinks: false
  securityContext: {{- include "furrow.podSecurityContext" $root | nindent 4 }}
  {{- with $root.Values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- range $key, $value := pick $own "nodeSelector" "tolerations" "affinity" }}
  {{- if $value }}
  {{ $key }}: {{- toYaml $value | nindent 4 }}
  {{- end }}
  {{- end }}
{{- end }}

{{/* Takes (list $ COMPONENT SETTINGS SECRET_KEYS). A key is named so that a pod that lacks it says which. */}}
{{- define "furrow.container" -}}
{{- $root := first . }}
{{- $component := index . 1 }}
{{- $settings := index . 2 }}
{{- $keys := index . 3 }}
{{- $own := get $root.Values $component }}
{{- $secret := required (printf "Set %s.existingSecret to the name of a Secret with %s." $component (join " and " $keys)) $own.existingSecret }}
{{- $ca := include "furrow.caFile" $root }}
{{- if and $ca (ne $component "server") (not (hasKey $own.env "FURROW_CA_FILE")) }}
{{- $_ := set $settings "FURROW_CA_FILE" $ca }}
{{- end }}
{{- range $name, $_ := $own.env }}
{{- if regexMatch "^FURROW_(DATABASE_URL|MASTER_KEY|(ADMIN|EXECUTOR|SHARED_EXECUTOR|METRICS)_TOKEN|ADMIN_PASSWORD|OIDC_CLIENT_SECRET)$|^AWS_SECRET_ACCESS_KEY$" $name }}
{{- fail (printf "%s.env has %s, which is secret. Put it in the Secret %s." $component $name $secret) }}
{{- else if hasKey $settings $name }}
{{- fail (printf "%s.env has %s, which the chart sets. Use its own value in values.yaml." $component $name) }}
{{- end }}
{{- end -}}
name: {{ $component }}
image: {{ include "furrow.image" $root | quote }}
securityContext: {{- include "furrow.securityContext" $root | nindent 2 }}
resources: {{- toYaml $own.resources | nindent 2 }}
envFrom:
  - secretRef: { name: {{ quote $secret }} }
env:
  {{- range $keys }}
  - name: {{ . }}
    valueFrom:
      secretKeyRef: { name: {{ quote $secret }}, key: {{ . }} }
  {{- end }}
  {{- range list $settings $own.env }}
  {{- range $name, $value := . }}
  - name: {{ quote $name }}
    {{- /* Through JSON, or a large number would get an exponent. */}}
    value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
  {{- end }}
  {{- end }}
{{- end }}

{{/* Takes a component's values. These are all the folders that Furrow writes to. */}}
{{- define "furrow.workMounts" -}}
- { name: work, subPath: data, mountPath: /var/lib/furrow }
- { name: work, subPath: tools, mountPath: /var/cache/furrow }
- { name: work, subPath: checkouts, mountPath: /var/tmp }
- { name: tmp, mountPath: /tmp }
{{- with .volumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}
