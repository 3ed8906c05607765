# A pod that enrols as it starts, by its service account's token. See docs/enrolment.md.
# It goes beside kubernetes.yaml. Having no DNS, it dials the Service's address, so the proxy's
# certificate must name that:
#   address=$(kubectl get service coatcheck -o jsonpath='{.spec.clusterIP}')
#   kubectl set env statefulset/coatcheck COATCHECK_TLS_HOST="$address"
#   kubectl rollout status statefulset/coatcheck
#   kubectl create serviceaccount builder
#   kubectl exec coatcheck-0 -- coatcheck ca export >ca.pem
#   kubectl create configmap coatcheck-ca --from-file=ca.pem
apiVersion: v1
kind: Pod
metadata:
  name: agent
  labels: {coatcheck/role: agent}
spec:
  serviceAccountName: builder
  automountServiceAccountToken: false
  restartPolicy: Never # Init containers run once, so a restarted agent would keep an expired key.
  securityContext: {runAsNonRoot: true, runAsUser: 10001, runAsGroup: 10001}
  initContainers:
    # Only this container has the token, so the agent itself cannot enrol again.
    - name: enrol
      image: coatcheck:0.1.0
      command: [sh, -c]
      args:
        - >-
          coatcheck enrol --proxy "https://$COATCHECK_SERVICE_HOST:8878" --ca /etc/coatcheck/ca.pem
          --token-file /var/run/token/token --dir /run/coatcheck >/run/coatcheck/env
      volumeMounts:
        - {name: token, mountPath: /var/run/token, readOnly: true}
        - {name: ca, mountPath: /etc/coatcheck, readOnly: true}
        - {name: environment, mountPath: /run/coatcheck}
  containers:
    - name: agent
      image: my-agent
      command: [sh, -c, ". /run/coatcheck/env && exec my-agent"]
      volumeMounts:
        - {name: environment, mountPath: /run/coatcheck, readOnly: true}
  volumes:
    - name: token
      projected:
        sources:
          - serviceAccountToken: {audience: coatcheck, expirationSeconds: 600, path: token}
    - {name: ca, configMap: {name: coatcheck-ca}}
    - {name: environment, emptyDir: {medium: Memory}}
