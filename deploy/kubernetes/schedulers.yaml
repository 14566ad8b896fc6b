# Agents and brokers dial each scheduler by its own name, from before it is ready until it has stopped.
apiVersion: v1
kind: Service
metadata: {name: tickwell-scheduler}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: tickwell, app.kubernetes.io/component: scheduler}
  ports:
    - {name: grpc, port: 7401}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: tickwell-scheduler}
spec:
  replicas: 2
  serviceName: tickwell-scheduler
  podManagementPolicy: Parallel
  selector:
    matchLabels: &labels {app.kubernetes.io/name: tickwell, app.kubernetes.io/component: scheduler}
  template:
    metadata: {labels: *labels}
    spec:
      # Kubernetes would set TICKWELL_* variables for each Service whose name starts with "tickwell".
      enableServiceLinks: false
      automountServiceAccountToken: false
      # A holder waits up to 30 s for running grids before it hands the role over.
      terminationGracePeriodSeconds: 45
      securityContext: {runAsNonRoot: true, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      containers:
        - name: scheduler
          image: tickwell
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          args: [scheduler, --listen, "0.0.0.0:7401", --metrics, "0.0.0.0:7481", --log-format, json]
          envFrom:
            - configMapRef: {name: tickwell-store}
          env:
            - name: TICKWELL_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: TICKWELL_ADVERTISE
              value: $(TICKWELL_NAME).tickwell-scheduler.$(NAMESPACE).svc:7401
          ports:
            - {name: grpc, containerPort: 7401}
            - {name: metrics, containerPort: 7481}
          # Not a liveness probe: it also fails while etcd is away, which no restart mends.
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 3
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          volumeMounts:
            - {name: tls, mountPath: /etc/tickwell/tls, readOnly: true}
            - {name: etcd, mountPath: /etc/tickwell/etcd, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: tls, secret: {secretName: tickwell-tls, defaultMode: 0440}}
        - {name: etcd, secret: {secretName: tickwell-etcd, defaultMode: 0440}}
        - {name: scratch, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: tickwell-scheduler}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: tickwell, app.kubernetes.io/component: scheduler}
