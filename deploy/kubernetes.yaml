# One coatcheck, and a fence around every pod labelled coatcheck/role: agent. See docs/deploy.md.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: coatcheck
spec:
  serviceName: coatcheck
  replicas: 1 # A store belongs to one machine.
  selector:
    matchLabels: {coatcheck/role: proxy}
  template:
    metadata:
      labels: {coatcheck/role: proxy}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # They would set variables named COATCHECK_*.
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # Otherwise each start opens the master key to the group, and it is refused.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: coatcheck
          image: coatcheck:0.1.0
          args:
            [serve, --listen, "0.0.0.0:8877", --listen-tls, "0.0.0.0:8878", --console, "0.0.0.0:8879"]
          env:
            - {name: COATCHECK_HOME, value: /var/lib/coatcheck/home}
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: COATCHECK_CONSOLE_HOST
              value: coatcheck,coatcheck.$(NAMESPACE).svc,coatcheck.$(NAMESPACE).svc.cluster.local
          ports:
            - {name: proxy, containerPort: 8877}
            - {name: proxy-tls, containerPort: 8878}
            - {name: api, containerPort: 8879}
          # /healthz is no liveness probe: a restart mends neither a full disk nor a damaged store.
          readinessProbe:
            httpGet: {path: /healthz, port: api, scheme: HTTPS}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /var/lib/coatcheck}
            - {name: trust, mountPath: /run/coatcheck}
      volumes:
        - {name: trust, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: home
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: coatcheck
spec:
  selector: {coatcheck/role: proxy}
  ports:
    - {name: proxy, port: 8877, targetPort: proxy}
    - {name: proxy-tls, port: 8878, targetPort: proxy-tls}
    - {name: api, port: 8879, targetPort: api}
---
# Not even DNS: the cluster's resolver would carry data out. Agents use the Service's address.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: agents-reach-only-coatcheck
spec:
  podSelector:
    matchLabels: {coatcheck/role: agent}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {coatcheck/role: proxy}
      ports:
        - {protocol: TCP, port: 8877}
        - {protocol: TCP, port: 8878}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-agents-reach-coatcheck
spec:
  podSelector:
    matchLabels: {coatcheck/role: proxy}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {coatcheck/role: agent}
      ports:
        - {protocol: TCP, port: 8877}
        - {protocol: TCP, port: 8878}
    # The API is for orchestrators, and never for agents.
    - from:
        - podSelector:
            matchLabels: {coatcheck/role: operator}
      ports:
        - {protocol: TCP, port: 8879}
