# A Prometheus rule file. For the Prometheus operator, make it the `spec` of a PrometheusRule.
groups:
  - name: keelson
    rules:
      # Every role serves this metric. Once it has been gone for an hour, the alert lasts only while a target of the
      # job fails its scrapes, so that it ends after an uninstall.
      - alert: KeelsonDown
        expr: >-
          count by (job) (count_over_time(keelson_store_pending_writes[1h]) or (up == 0 and on (job) ALERTS{alertname="KeelsonDown"}))
          unless count by (job) (keelson_store_pending_writes)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No replica of {{ $labels.job }} answers.
      - alert: KeelsonWebhooksMissing
        expr: max by (job) (keelson_webhooks_registered) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The webhooks of {{ $labels.job }} are not registered, so its rules are not enforced.
      - alert: KeelsonCertificateExpiring
        # Keelson and cert-manager both renew when a third is left.
        expr: min by (job) (keelson_certificate_remaining_seconds < 14 * 86400 < keelson_certificate_lifetime_seconds / 5)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The certificate of {{ $labels.job }} is not being renewed. Once it has expired, every review fails.
      - alert: KeelsonAdmissionErrors
        expr: sum by (job, binding) (rate(keelson_admission_handler_total{outcome=~"error|timeout"}[5m])) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.binding }} in {{ $labels.job }} throws or hangs, which may refuse writes."
      - alert: KeelsonReviewsRefused
        expr: sum by (job, status) (rate(keelson_admission_refused_total{status=~"408|413|5.."}[5m])) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} answers reviews with {{ $labels.status }}."
      - alert: KeelsonReviewsDropped
        # A user who cancels a request drops a review too, so a few are no fault.
        expr: sum by (job) (rate(keelson_admission_dropped_total[5m])) > 0.1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Callers leave before {{ $labels.job }} answers, so rules that fail open are skipped.
      - alert: KeelsonAdmissionSlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(keelson_admission_review_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} takes over a second for some reviews."
      - alert: KeelsonWatchStale
        expr: max by (job, watch) (keelson_watch_staleness_seconds) > 60
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: The watch of {{ $labels.watch }} in {{ $labels.job }} is behind.
      - alert: KeelsonNoLeader
        expr: max by (job) (keelson_leader) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No replica of {{ $labels.job }} runs handlers.
      - alert: KeelsonShardsIdle
        expr: sum by (job) (keelson_shards{state="working"}) < 256
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Some shards of {{ $labels.job }} have no replica at work.
      - alert: KeelsonHandlerFailing
        expr: sum by (job, binding) (rate(keelson_handler_total{outcome!="succeeded"}[5m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.binding }} in {{ $labels.job }} keeps failing."
      - alert: KeelsonQueueSlow
        expr: histogram_quantile(0.9, sum by (job, le) (rate(keelson_queue_wait_seconds_bucket[5m]))) > 30
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Events in {{ $labels.job }} wait over 30 seconds for a handler.
      # `increase` misses what a series has counted before its first scrape, so each alert on a single count also looks for
      # new series. It looks back over a range, or one missed scrape would make an old series seem new.
      - alert: KeelsonScheduleFailing
        expr: >-
          sum by (job, schedule) (increase(keelson_schedule_runs_total{outcome="failed"}[30m]) > 0
          or (keelson_schedule_runs_total{outcome="failed"} > 0
          unless last_over_time(keelson_schedule_runs_total{outcome="failed"}[1h] offset 30m)))
        labels:
          severity: warning
        annotations:
          summary: The schedule {{ $labels.schedule }} in {{ $labels.job }} failed.
      - alert: KeelsonRunStuck
        expr: max by (job, binding, action) (keelson_oldest_run_seconds) > 900
        labels:
          severity: warning
        annotations:
          summary: A run of {{ $labels.binding }} in {{ $labels.job }} has not returned for 15 minutes.
      - alert: KeelsonUnhandledRejections
        expr: >-
          sum by (job, binding) (increase(keelson_unhandled_rejections_total[15m]) > 0
          or (keelson_unhandled_rejections_total > 0
          unless last_over_time(keelson_unhandled_rejections_total[1h] offset 15m)))
        labels:
          severity: warning
        annotations:
          summary: A call that nothing awaited has failed in {{ $labels.job }}.
      - alert: KeelsonMemoryLow
        expr: max by (job, of) (keelson_memory_used_bytes / keelson_memory_limit_bytes) > 0.8
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A replica of {{ $labels.job }} uses over 80% of its {{ $labels.of }}'s memory.
      - alert: KeelsonStoreStuck
        expr: keelson_store_pending_writes > 0 and rate(keelson_store_writes_total[5m]) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.store }} cannot be written."
      - alert: KeelsonStoreOverBudget
        expr: rate(keelson_store_budget_wait_seconds_total[5m]) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Writes to {{ $labels.store }} wait, because they have used up their budget for etcd.
      - alert: KeelsonStoreWritesFailed
        expr: >-
          increase(keelson_store_failed_writes_total[15m]) > 0
          or (keelson_store_failed_writes_total > 0
          unless last_over_time(keelson_store_failed_writes_total[1h] offset 15m))
        labels:
          severity: warning
        annotations:
          summary: Writes to {{ $labels.store }} were refused.
      - alert: KeelsonStoreDamaged
        expr: >-
          increase(keelson_store_lost_buckets_total[1h]) > 0
          or (keelson_store_lost_buckets_total > 0
          unless last_over_time(keelson_store_lost_buckets_total[1h] offset 1h))
          or keelson_store_unreadable_buckets > 0
        labels:
          severity: critical
        annotations:
          summary: Part of {{ $labels.store }} was deleted or cannot be read.
