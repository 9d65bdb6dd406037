{{- if .Values.ingress.enabled }}
{{- if not .Values.server.enabled }}
{{- fail "ingress.enabled needs server.enabled." }}
{{- end }}
{{- $host := (urlParse .Values.server.publicUrl).hostname | lower -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "furrow.metadata" (list $ "server") | nindent 2 }}
  {{- with .Values.ingress.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - { hosts: [{{ quote $host }}], secretName: {{ quote . }} }
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "furrow.name" . }}
                port: { name: http }
{{- end }}
