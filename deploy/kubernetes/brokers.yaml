apiVersion: v1
kind: Service
metadata: {name: tickwell-broker}
spec:
  selector: {app.kubernetes.io/name: tickwell, app.kubernetes.io/component: broker}
  ports:
    - {name: grpc, port: 7400}
    - {name: https, port: 7480}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: tickwell-broker}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: &labels {app.kubernetes.io/name: tickwell, app.kubernetes.io/component: broker}
  template:
    metadata: {labels: *labels}
    spec:
      # Kubernetes would set TICKWELL_* variables for each Service whose name starts with "tickwell".
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext: {runAsNonRoot: true, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      containers:
        - name: broker
          image: tickwell
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          args: [broker, --listen, "0.0.0.0:7400", --http, "0.0.0.0:7480", --log-format, json]
          envFrom:
            - configMapRef: {name: tickwell-store}
          env:
            - name: TICKWELL_HISTORY
              valueFrom: {secretKeyRef: {name: tickwell-history, key: url}}
          ports:
            - {name: grpc, containerPort: 7400}
            - {name: https, containerPort: 7480}
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 3
          resources:
            requests: {cpu: 250m, memory: 512Mi}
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
metadata: {name: tickwell-broker}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: tickwell, app.kubernetes.io/component: broker}
