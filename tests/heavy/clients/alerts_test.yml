# For `promtool test rules`: each alert fires on its fault, and on nothing that only looks like it.
rule_files: [../../../examples/prometheus/alerts.yml]
evaluation_interval: 5m
tests:
  - interval: 5m
    input_series:
      - {series: 'acl_guard_site_bytes{site="leak"}', values: 0+10x120}
      - {series: 'acl_guard_site_bytes{site="warm-up"}', values: 0+10x12 120x108}
      - {series: 'acl_guard_site_bytes{site="jump"}', values: 0x90 1000x30}
      - {series: 'acl_guard_site_bytes{site="teeth"}', values: 0+9x29 0+9x29 0+9x29 0+9x30}
      - {series: 'acl_guard_device_tracked_bytes{device="filling"}', values: 0+5x120}
      - {series: 'acl_guard_device_tracked_bytes{device="full but steady"}', values: 950x120}
      - {series: 'acl_guard_device_tracked_bytes{device="jump"}', values: 0x105 900x15}
      - {series: 'acl_guard_device_limit_bytes{device="filling"}', values: 1000x120}
      - {series: 'acl_guard_device_limit_bytes{device="full but steady"}', values: 1000x120}
      - {series: 'acl_guard_device_limit_bytes{device="jump"}', values: 1000x120}
      - {series: 'acl_guard_device_tracked_handles{kind="stream"}', values: 1900x120}
      - {series: 'acl_guard_device_tracked_handles{kind="event"}', values: 1900x120}
      - {series: 'acl_guard_device_limit_handles{kind="stream"}', values: 1984x120}
      - {series: 'acl_guard_device_limit_handles{kind="event"}', values: 65536x120}
      - {series: 'acl_guard_process_longest_call_seconds{pid="1"}', values: 0+300x120}
      - {series: 'acl_guard_process_longest_call_seconds{pid="2"}', values: 30x120}
      - {series: 'acl_guard_process_findings{pid="3"}', values: 1x120}
      - {series: 'acl_guard_process_gaps{pid="4"}', values: 1x120}
      - {series: 'acl_guard_process_gaps{pid="5"}', values: 0x120}
    promql_expr_test:
      - expr: max without (severity, alertstate) (max_over_time(ALERTS{alertstate="firing"}[10h]))
        eval_time: 10h
        exp_samples:
          - {labels: '{alertname="AclGuardSiteKeepsGrowing", site="leak"}', value: 1}
          - {labels: '{alertname="AclGuardMemoryRunsOutSoon", device="filling"}', value: 1}
          - {labels: '{alertname="AclGuardHandlesNearLimit", kind="stream"}', value: 1}
          - {labels: '{alertname="AclGuardCallHangs", pid="1"}', value: 1}
          - {labels: '{alertname="AclGuardMisuse", pid="3"}', value: 1}
          - {labels: '{alertname="AclGuardPartlyBlind", pid="4"}', value: 1}
