# For `promtool test rules`. Each series has a sample a minute. In each test, instance a should
# alert, and instance b should not.
rule_files: [alerts.yml]
tests:
  - name: down
    interval: 1m
    input_series:
      - {series: 'up{job="coatcheck", instance="a"}', values: 1 0 0 0 1}
      - {series: 'up{job="coatcheck", instance="b"}', values: 1 1 1 0 1}
    alert_rule_test:
      - {alertname: CoatcheckDown, eval_time: 2m}
      - alertname: CoatcheckDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: coatcheck, instance: a}
            exp_annotations: &down
              summary: coatcheck does not answer. Run 'coatcheck doctor' beside it.
      - {alertname: CoatcheckDown, eval_time: 4m}

  - name: not scraped at all
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x4}
    alert_rule_test:
      - alertname: CoatcheckDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: coatcheck}
            exp_annotations: *down

  - name: unhealthy, but not for a restart
    interval: 1m
    input_series:
      - {series: 'coatcheck_healthy{instance="a"}', values: 1 0 0 0 1}
      - {series: 'coatcheck_healthy{instance="b"}', values: 1 1 1 0 1}
    alert_rule_test:
      - alertname: CoatcheckUnhealthy
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: coatcheck cannot serve requests. /healthz names the cause.
      - {alertname: CoatcheckUnhealthy, eval_time: 4m}

  - name: failures, but not refusals
    interval: 1m
    input_series:
      - series: coatcheck_requests_total{instance="a", verdict="allowed"}
        values: 0+1x20
      - series: coatcheck_requests_total{instance="a", verdict="failed", reason="origin_tls"}
        values: 0+9x20
      - series: coatcheck_requests_total{instance="b", verdict="refused", reason="rule_denied"}
        values: 0+9x20
      - series: coatcheck_requests_total{instance="b", verdict="failed", reason="origin_tls"}
        values: 0+1x20
    alert_rule_test:
      - {alertname: CoatcheckRequestsFailing, eval_time: 5m}
      - alertname: CoatcheckRequestsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Most requests fail. See 'coatcheck log --verdict failed'.

  - name: the first finding, but not an old one or a reset
    interval: 1m
    input_series:
      - series: coatcheck_findings_total{instance="a", kind="secret", direction="up", outcome="masked"}
        values: 0 0 1x30
      - series: coatcheck_findings_total{instance="a", kind="secret", direction="down", outcome="masked"}
        values: 0 0 1x30
      - series: coatcheck_findings_total{instance="a", kind="credential_pattern", direction="up", outcome="passed"}
        values: 0 0 1x30
      - series: coatcheck_findings_total{instance="b", kind="secret", direction="up", outcome="masked"}
        values: 5 5 0x30
      - series: coatcheck_findings_total{instance="b", kind="credential_pattern", direction="up", outcome="blocked"}
        values: 0 0 1x30
    alert_rule_test:
      - alertname: CoatcheckAgentHasSecret
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, kind: secret, direction: up, outcome: masked}
            exp_annotations:
              summary: An agent sent a real secret. Find it in the log's findings, and rotate it.
      - alertname: CoatcheckOriginReturnedSecret
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: info, instance: a, kind: secret, direction: down, outcome: masked}
            exp_annotations:
              summary: A response held a real secret, which was kept from the agent.
      - alertname: CoatcheckCredentialPassed
        eval_time: 2m
        exp_alerts:
          - exp_labels:
              {severity: warning, instance: a, kind: credential_pattern, direction: up, outcome: passed}
            exp_annotations:
              summary: An agent sent a credential that coatcheck does not hold. See the log's findings.
      - {alertname: CoatcheckAgentHasSecret, eval_time: 20m}
      - {alertname: CoatcheckOriginReturnedSecret, eval_time: 20m}
      - {alertname: CoatcheckCredentialPassed, eval_time: 20m}

  - name: stale, but not for one bad round
    interval: 1m
    input_series:
      - {series: 'coatcheck_secrets_stale{instance="a"}', values: 1x16 0}
      - {series: 'coatcheck_secrets_stale{instance="b"}', values: 0x10 1x5 0}
    alert_rule_test:
      - alertname: CoatcheckSecretStale
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: A synced secret is stale. 'coatcheck doctor' names it.
      - {alertname: CoatcheckSecretStale, eval_time: 17m}

  - name: approvals that nobody answers
    interval: 1m
    input_series:
      - {series: 'coatcheck_approvals_waiting{instance="a"}', values: 2x11 0}
      - {series: 'coatcheck_approvals_waiting{instance="b"}', values: 0x8 1x2 0}
    alert_rule_test:
      - alertname: CoatcheckApprovalsWaiting
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: info, instance: a}
            exp_annotations:
              summary: Requests keep waiting for a person. See 'coatcheck approval list'.
      - {alertname: CoatcheckApprovalsWaiting, eval_time: 12m}
