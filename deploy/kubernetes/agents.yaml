# For Python handlers, build an image on Tickwell's that adds them, and name them with --module.
# A StatefulSet keeps each agent's name, which drains, flows and `selection: hash` go by.
apiVersion: v1
kind: Service
metadata: {name: tickwell-agent}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: tickwell, app.kubernetes.io/component: agent}
  ports:
    - {name: metrics, port: 7481}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: tickwell-agent}
spec:
  replicas: 2
  serviceName: tickwell-agent
  podManagementPolicy: Parallel
  selector:
    matchLabels: &labels {app.kubernetes.io/name: tickwell, app.kubernetes.io/component: agent}
  template:
    metadata: {labels: *labels}
    spec:
      # Kubernetes would set TICKWELL_* variables for each Service whose name starts with "tickwell".
      enableServiceLinks: false
      automountServiceAccountToken: false
      # Longer than --grace.
      terminationGracePeriodSeconds: 75
      securityContext: {runAsNonRoot: true, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      containers:
        - name: agent
          image: tickwell
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          args: [agent, --allow, "shell,http", --metrics, "0.0.0.0:7481", --log-format, json]
          env:
            - name: TICKWELL_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - {name: TICKWELL_BROKER, value: "tickwell-broker:7400"}
            - {name: TICKWELL_TOKEN_FILE, value: /etc/tickwell/agent/token}
            - {name: TICKWELL_TLS_CA, value: /etc/tickwell/tls/ca.crt}
          ports:
            - {name: metrics, containerPort: 7481}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 3
          # Flows read `cpu` and `memory` as shares of these limits.
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {cpu: "2", memory: 2Gi}
          volumeMounts:
            - {name: token, mountPath: /etc/tickwell/agent, readOnly: true}
            - {name: tls, mountPath: /etc/tickwell/tls, readOnly: true}
            - {name: scratch, mountPath: /tmp}
            - {name: home, mountPath: /var/lib/tickwell}
      volumes:
        - {name: token, secret: {secretName: tickwell-agent, defaultMode: 0440}}
        # The authority alone: jobs must not be able to read the services' key.
        - {name: tls, secret: {secretName: tickwell-tls, items: [{key: ca.crt, path: ca.crt}]}}
        - {name: scratch, emptyDir: {}}
        - {name: home, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: tickwell-agent}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: tickwell, app.kubernetes.io/component: agent}
