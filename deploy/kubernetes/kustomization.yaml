# Needs an etcd, a PostgreSQL and four secrets. docs/operations.md lists them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tickwell
resources:
  - brokers.yaml
  - schedulers.yaml
  - agents.yaml
images:
  # Point this at your build of deploy/Dockerfile.
  - {name: tickwell, newName: tickwell, newTag: 0.1.0}
configMapGenerator:
  - name: tickwell-store
    literals:
      - TICKWELL_ETCD=https://etcd-0.etcd:2379,https://etcd-1.etcd:2379,https://etcd-2.etcd:2379
      - TICKWELL_ETCD_CA=/etc/tickwell/etcd/ca.crt
      - TICKWELL_ETCD_CERT=/etc/tickwell/etcd/tls.crt
      - TICKWELL_ETCD_KEY=/etc/tickwell/etcd/tls.key
      - TICKWELL_TLS_CA=/etc/tickwell/tls/ca.crt
      - TICKWELL_TLS_CERT=/etc/tickwell/tls/tls.crt
      - TICKWELL_TLS_KEY=/etc/tickwell/tls/tls.key
