# A .NET service with `sonde dotnet monitor` beside it, at the restricted Pod Security level.
# See docs/kubernetes.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: shop
  template:
    metadata:
      labels:
        app.kubernetes.io/name: shop
    spec:
      automountServiceAccountToken: false
      securityContext:
        # Both containers must be one user. This is the `app` of Microsoft's images.
        runAsUser: 1654
        runAsGroup: 1654
        fsGroup: 1654
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        - name: sonde
          image: sonde:0.1.0
          # This makes it a sidecar: it starts before the service and stops after it.
          restartPolicy: Always
          args:
            - dotnet
            - monitor
            - collect
            - --urls=http://127.0.0.1:52323
            - --metricUrls=http://0.0.0.0:52325
            - --token-file=/etc/sonde/token
          env:
            - { name: DOTNETMONITOR_DiagnosticPort__ConnectionMode, value: Listen }
            - { name: DOTNETMONITOR_Storage__DefaultSharedPath, value: /diag }
          ports:
            - name: metrics
              containerPort: 52325
          # No readiness probe: the sidecar's trouble must not take the service out of use.
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 30
            timeoutSeconds: 10
          resources:
            requests: { cpu: 10m, memory: 32Mi }
            limits: { cpu: 500m, memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: diag, mountPath: /diag }
            - { name: token, mountPath: /etc/sonde, readOnly: true }
      containers:
        - name: app
          image: shop:1
          env:
            # Without nosuspend, the runtime would wait for the sidecar before it starts.
            - { name: DOTNET_DiagnosticPorts, value: "/diag/dotnet-monitor.sock,nosuspend" }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: diag, mountPath: /diag }
            - { name: tmp, mountPath: /tmp }
      volumes:
        # Dumps pass through here. A sizeLimit that one exceeded would evict the pod.
        - name: diag
          emptyDir: {}
        - name: tmp
          emptyDir: {}
        - name: token
          secret: { secretName: sonde-token, defaultMode: 288 }
