{{- if .Values.server.enabled }}
{{- $own := .Values.server }}
{{- $it := list $ "server" }}
{{- if not (regexMatch "^https?://[^/?#@]+/?$" ($own.publicUrl | default "")) }}
{{- fail "Set server.publicUrl to where people reach the server, with no path, such as https://furrow.example.com." }}
{{- end }}
{{- if not (regexMatch "^(s3|gs|az)://." ($own.storageUrl | default "")) }}
{{- fail "Set server.storageUrl to an s3://, gs:// or az:// address. A pod's own disk is neither shared nor kept." }}
{{- end }}
{{- $settings := dict "FURROW_PUBLIC_URL" $own.publicUrl "FURROW_STORAGE_URL" $own.storageUrl "FURROW_LOCAL_SLOTS" $own.localSlots }}
{{- $settings = merge $settings (dict "FURROW_TLS_LISTEN" "0.0.0.0:8443" "FURROW_TLS_CERT" "/etc/furrow/internal-tls/tls.crt" "FURROW_TLS_KEY" "/etc/furrow/internal-tls/tls.key") }}
{{- include "furrow.serviceAccount" $it }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "furrow.metadata" $it | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels: {{- include "furrow.componentLabels" $it | nindent 6 }}
  template:
    {{- include "furrow.pod" $it | nindent 4 }}
      terminationGracePeriodSeconds: {{ int $own.terminationGracePeriodSeconds }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "furrow.componentLabels" $it | nindent 14 }}
      containers:
        - args: [serve]
          {{- include "furrow.container" (list $ "server" $settings (list "FURROW_DATABASE_URL" "FURROW_MASTER_KEY")) | nindent 10 }}
          ports:
            - { name: http, containerPort: 8080 }
            - { name: https, containerPort: 8443 }
          {{- /* It answers nothing until the database is migrated. */}}
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 900
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          {{- /* Requests keep coming until the Service has dropped the pod. */}}
          lifecycle:
            preStop:
              exec: { command: [sleep, "5"] }
          volumeMounts:
            - { name: furrow-tls, mountPath: /etc/furrow/internal-tls, readOnly: true }
            {{- include "furrow.workMounts" $own | nindent 12 }}
      volumes:
        - { name: furrow-tls, secret: { secretName: {{ include "furrow.tlsSecret" . | quote }} } }
        - { name: work, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
        {{- with $own.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "furrow.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "furrow.componentLabels" $it | nindent 4 }}
spec:
  selector: {{- include "furrow.componentLabels" $it | nindent 4 }}
  ports:
    - { name: http, port: 8080, targetPort: http }
    - { name: https, port: 8443, targetPort: https }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "furrow.metadata" $it | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "furrow.componentLabels" $it | nindent 6 }}
{{- end }}
