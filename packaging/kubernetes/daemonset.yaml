# sonde on every node, serving metrics and a continuous profile. See docs/kubernetes.md.
apiVersion: v1
kind: Namespace
metadata:
  name: sonde
  labels:
    # No stricter level admits the host's pids or these capabilities.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: sonde
  namespace: sonde
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: sonde
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sonde
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: sonde
          image: sonde:0.1.0
          args:
            - serve
            - --listen=0.0.0.0:9435
            - --token-file=/etc/sonde/token
            - biolatency
            - runqlat
            - profile -F 19
          ports:
            - name: metrics
              containerPort: 9435
          # It answers once every probe is attached.
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 30
            timeoutSeconds: 10
          resources:
            requests: { cpu: 20m, memory: 128Mi }
            limits: { cpu: "1", memory: 1Gi }
          securityContext:
            # Kubernetes gives added capabilities to no other user.
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: { type: RuntimeDefault }
            # The default profile hides the processes that do not share it.
            appArmorProfile: { type: Unconfined }
            capabilities:
              drop: [ALL]
              add:
                - BPF
                - PERFMON
                - SYS_PTRACE # other processes' mappings and files
                - DAC_READ_SEARCH # programs that only their own user may read
                # Before Linux 5.13, to name the kernel's frames:
                # - SYSLOG
                # Where kernel.perf_event_paranoid is above 2, as on Debian and Ubuntu:
                # - SYS_ADMIN
          volumeMounts:
            - { name: token, mountPath: /etc/sonde, readOnly: true }
            - { name: tracing, mountPath: /sys/kernel/tracing, readOnly: true }
            # These two name containers and pods.
            - { name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true }
            - name: containers
              mountPath: /run/containerd/io.containerd.runtime.v2.task
              readOnly: true
              # Or it would keep the file systems of stopped containers mounted.
              mountPropagation: HostToContainer
      volumes:
        - name: token
          secret: { secretName: sonde-token, defaultMode: 256 }
        - name: tracing
          hostPath: { path: /sys/kernel/tracing, type: Directory }
        - name: cgroups
          hostPath: { path: /sys/fs/cgroup, type: Directory }
        # With k3s or RKE2, the path starts with /run/k3s/containerd.
        - name: containers
          hostPath: { path: /run/containerd/io.containerd.runtime.v2.task, type: DirectoryOrCreate }
