# Example alerts for coatcheck. They expect its scrape job to be named "coatcheck".
# See docs/monitoring.md.
groups:
  - name: coatcheck
    rules:
      - alert: CoatcheckDown
        expr: up{job="coatcheck"} == 0 or absent(up{job="coatcheck"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: coatcheck does not answer. Run 'coatcheck doctor' beside it.

      - alert: CoatcheckUnhealthy
        expr: coatcheck_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: coatcheck cannot serve requests. /healthz names the cause.

      - alert: CoatcheckRequestsFailing
        expr: >-
          sum without (verdict, reason) (rate(coatcheck_requests_total{verdict="failed"}[5m]))
          / sum without (verdict, reason) (rate(coatcheck_requests_total[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Most requests fail. See 'coatcheck log --verdict failed'.

      # An agent that sends a real secret has obtained it, whether or not that was stopped.
      - alert: CoatcheckAgentHasSecret
        expr: increase(coatcheck_findings_total{kind="secret", direction="up"}[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: An agent sent a real secret. Find it in the log's findings, and rotate it.

      - alert: CoatcheckOriginReturnedSecret
        expr: increase(coatcheck_findings_total{kind="secret", direction="down"}[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: A response held a real secret, which was kept from the agent.

      - alert: CoatcheckCredentialPassed
        expr: increase(coatcheck_findings_total{kind="credential_pattern", outcome="passed"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: An agent sent a credential that coatcheck does not hold. See the log's findings.

      - alert: CoatcheckSecretStale
        expr: coatcheck_secrets_stale > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A synced secret is stale. 'coatcheck doctor' names it.

      - alert: CoatcheckApprovalsWaiting
        expr: coatcheck_approvals_waiting > 0
        for: 10m
        labels: {severity: info}
        annotations:
          summary: Requests keep waiting for a person. See 'coatcheck approval list'.
