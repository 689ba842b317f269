# A native sidecar (Kubernetes 1.29 or later): it is up before the tests, and ends with the Job.
# A pod's containers share a loopback, so the control routes need no token, and other pods are refused.
apiVersion: batch/v1
kind: Job
metadata:
  name: agent-tests
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      securityContext: {runAsNonRoot: true, runAsUser: 10001}
      volumes:
        - {name: logs, emptyDir: {}}
      initContainers:
        - name: llmstub
          image: llmstub:local
          restartPolicy: Always
          env:
            - name: LLMSTUB_STEP
              value: |
                error:rate_limit
                reply:It worked the second time.
          volumeMounts:
            - {name: logs, mountPath: /data}
          startupProbe:
            httpGet: {path: /_llmstub/health, port: 8911}
            periodSeconds: 1
            failureThreshold: 30
      containers:
        - name: tests
          image: your-tests:local
          command: [node, --test, examples/sidecar/fetch.test.mjs]
          env:
            - {name: LLMSTUB_URL, value: "http://127.0.0.1:8911"}
            - {name: OPENAI_BASE_URL, value: "http://127.0.0.1:8911/v1"}
            - {name: OPENAI_API_KEY, value: unused}
