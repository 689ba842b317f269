# A backend for load tests. With `advance: turn` any replica gives a conversation its next step.
# Each replica keeps its own log, so a control route would reach only one of them. With no token,
# those routes are closed to the Service: read a replica's log through `kubectl exec`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: llmstub
spec:
  replicas: 3
  selector:
    matchLabels: {app: llmstub}
  template:
    metadata:
      labels: {app: llmstub}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 10001}
      volumes:
        - {name: logs, emptyDir: {}}
      containers:
        - name: llmstub
          image: llmstub:local
          env:
            - {name: LLMSTUB_QUIET, value: "1"}
            - name: LLMSTUB_SCRIPT
              value: |
                advance: turn
                steps:
                  - {tool: terminal, args: {command: make}}
                  - finish: The build is green.
          ports:
            - containerPort: 8911
          volumeMounts:
            - {name: logs, mountPath: /data}
          readinessProbe:
            httpGet: {path: /_llmstub/health, port: 8911}
---
apiVersion: v1
kind: Service
metadata:
  name: llmstub
spec:
  selector: {app: llmstub}
  ports:
    - port: 8911
