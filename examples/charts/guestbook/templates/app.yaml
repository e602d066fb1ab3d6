{{- $live := lookup "v1" "Secret" .Release.Namespace .Release.Name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
data:
  # Made once for each cluster. An upgrade finds it there, and keeps it.
  password: {{ dig "data" "password" (randAlphaNum 24 | b64enc) $live }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
    spec:
      containers:
      - name: guestbook
        image: {{ .Values.image }}
        env:
        - {name: HOST, value: {{ quote .Values.host }}}
        - name: PASSWORD
          valueFrom: {secretKeyRef: {name: {{ .Release.Name }}, key: password}}
