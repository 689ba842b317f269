description: >-
  A Kubernetes agent finds why a pod is in CrashLoopBackOff, asks the same question four times on the
  way, and cites its evidence by the step ids that its own tool results began with.
then: fail
steps:
  - tool: get_pod_logs
    args:
      name: c13-wedged-lock-6778bccbd9-djhrb
      namespace: hephaisto-chaos
      container: app
      previous: true
    usage: [12500, 90]

  - tool: describe_pod
    args: &pod {name: c13-wedged-lock-6778bccbd9-djhrb, namespace: hephaisto-chaos}
    usage: [13100, 60]

  - reasoning: >-
      The container exits because it finds a lock file. That only repeats if the file outlives the
      container, so I need to see what is mounted at /scratch.
    tool: get_pod
    args: *pod
    usage: [13900, 140]

  - {tool: describe_pod, args: *pod, usage: [14500, 60]}
  - {tool: describe_pod, args: *pod, usage: [15400, 60]}
  - {tool: describe_pod, args: *pod, usage: [16400, 60]}

  - tool: conclude
    capture:
      logs: '\[step ([^\]\s]+)\] get_pod_logs\b'
      described: {regex: '\[step ([^\]\s]+)\] describe_pod\b', nth: 1}
      spec: '\[step ([^\]\s]+)\] get_pod\b'
    args:
      summary: A lock file left by kill -9 stops the app from starting, on every restart.
      confidence: 0.92
      findings:
        - primary: true
          category: application
          hypothesis: >-
            The app was killed before it could remove /scratch/startup.lock. The volume outlives the
            container, so each new one finds the lock and exits.
          evidence:
            - {excerpt: /scratch/startup.lock, step_id: '${logs}'}
            - {excerpt: CrashLoopBackOff, step_id: '${described}'}
            - {excerpt: /scratch, step_id: '${spec}'}
    usage: [17800, 420]

  - reply: |
      ## Cause
      kill -9 left `/scratch/startup.lock` behind, and the app refuses to start while it is there.

      ## Remedy
      - Now: replace the pod, which gives it an empty `/scratch`.
      - For good: have the app take a lock that the kernel drops when the process dies.
    usage: [18000, 210]

  - json:
      summary: Replace the pod to get rid of the stale lock file.
      no_action_required: false
      actions:
        - type: RestartPod
          namespace: hephaisto-chaos
          kind: Pod
          name: c13-wedged-lock-6778bccbd9-djhrb
          risk: Low
    usage: [8100, 150]
