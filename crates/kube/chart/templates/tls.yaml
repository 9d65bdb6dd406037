{{- if and .Values.server.enabled (not .Values.tls.existingSecret) }}
{{- $name := include "furrow.tlsSecret" . }}
{{- /* An upgrade keeps the certificate, since running executors trust no other. The authority's key is not stored. */}}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data }}
{{- if not $data }}
{{- $authority := genCA "Furrow" 3650 }}
{{- $certificate := genSignedCert "Furrow's servers" nil (list (include "furrow.host" .)) 3650 $authority }}
{{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $certificate.Cert) "tls.key" (b64enc $certificate.Key) }}
{{- end -}}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
{{- /* A tool that renders the chart without asking the cluster then fails to replace it, and cuts no executor off. */}}
immutable: true
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "furrow.labels" . | nindent 4 }}
data: {{- toYaml $data | nindent 2 }}
{{- end }}
