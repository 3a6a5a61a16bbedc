# Alert rules for `acl-guard metrics`. List this file under `rule_files` in prometheus.yml.
groups:
  - name: acl_guard
    rules:
      # The floor of each half hour ignores batches and spikes. It must have risen over each of
      # three hours in a row, which a warm-up or a single jump does not do.
      - record: acl_guard:site_bytes:floor
        expr: min_over_time(acl_guard_site_bytes{site!="other"}[30m])
      - alert: AclGuardSiteKeepsGrowing
        expr: |
          acl_guard:site_bytes:floor > acl_guard:site_bytes:floor offset 1h
          and acl_guard:site_bytes:floor offset 1h > acl_guard:site_bytes:floor offset 2h
          and acl_guard:site_bytes:floor offset 2h > acl_guard:site_bytes:floor offset 3h
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} from {{ $labels.site }} keeps growing on rank {{ $labels.rank }}"

      - alert: AclGuardMemoryRunsOutSoon
        expr: |
          predict_linear(acl_guard_device_tracked_bytes[2h], 12 * 3600) > acl_guard_device_limit_bytes
          and deriv(acl_guard_device_tracked_bytes[30m]) > 0
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: "Device {{ $labels.device }} of {{ $labels.instance }} fills within 12 hours"

      - alert: AclGuardHandlesNearLimit
        expr: acl_guard_device_tracked_handles / acl_guard_device_limit_handles > 0.9
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Device {{ $labels.device }} of {{ $labels.instance }} is short of {{ $labels.kind }}s"

      - alert: AclGuardCallHangs
        expr: acl_guard_process_longest_call_seconds > 600
        labels: {severity: critical}
        annotations:
          summary: "An ACL call hangs on {{ $labels.instance }}: run acl-guard doctor {{ $labels.pid }}"

      - alert: AclGuardMisuse
        expr: acl_guard_process_findings > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.code }} on {{ $labels.instance }}: run acl-guard report {{ $labels.pid }}"

      - alert: AclGuardPartlyBlind
        expr: acl_guard_process_gaps > 0
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "Some calls of pid {{ $labels.pid }} on {{ $labels.instance }} were not seen"
