# Prometheus rules. Those that name a queue need a scrape of /metrics/per-object.
groups:
  - name: leveret
    rules:
      - alert: LeveretNodeUnreachable
        expr: rabbitmq_unreachable_cluster_peers_count > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} cannot reach {{ $value }} of its peers'
      - alert: LeveretNodeCutOff
        expr: leveret_cut_off == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} is out of touch with the majority of its cluster'
      - alert: LeveretResourceAlarm
        expr: rabbitmq_alarms_memory_used_watermark + rabbitmq_alarms_free_disk_space_watermark > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} blocks publishers, for lack of memory or disk space'
      - alert: LeveretMessagesDropped
        expr: increase(leveret_messages_dropped_total{reason!="expired"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} has dropped messages, for the reason {{ $labels.reason }}'
      - alert: LeveretMessagesParked
        expr: rabbitmq_queue_messages_parked > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} messages of {{ $labels.queue }} are parked, and wait for a redrive'
      - alert: LeveretRetentionCliff
        expr: rabbitmq_queue_limit_percent > 80
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'A limit of {{ $labels.queue }} will soon remove messages that have not been read'
      - alert: LeveretReadersOvertaken
        expr: increase(leveret_stream_messages_skipped_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: 'Retention on {{ $labels.instance }} has removed messages that a reader had not read'
      - alert: LeveretGroupLagGrowing
        expr: rabbitmq_queue_group_lag > 1000 and deriv(rabbitmq_queue_group_lag[15m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: 'The consumer groups of {{ $labels.queue }} keep falling behind'
      - alert: LeveretReplicaLagging
        expr: rabbitmq_queue_replica_lag > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'A replica of {{ $labels.queue }} is {{ $value }} entries behind'
      - alert: LeveretUploadsLate
        # This is five times the default of object_store.upload_interval.
        expr: rabbitmq_queue_upload_lag_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Uploads of {{ $labels.queue }} are {{ $value }} seconds late, so it grows on the local disks'
      - alert: LeveretObjectStoreFailing
        expr: leveret_object_store_retrying > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The object store of {{ $labels.instance }} is failing; see leveretctl check_object_store'
      - alert: LeveretObjectDamaged
        expr: increase(leveret_object_store_damaged_reads_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: 'A reader on {{ $labels.instance }} has met a missing or corrupt object; the log names it'
      - alert: LeveretSlowSyncs
        expr: histogram_quantile(0.99, rate(leveret_disk_sync_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'Syncs on {{ $labels.instance }} are slow, and every durable confirm waits for one'
      - alert: LeveretDataLost
        expr: leveret_unacknowledged_losses > 0
        labels: {severity: critical}
        annotations:
          summary: 'Damaged files on {{ $labels.instance }} have cost messages; see leveretctl list_damage'
      - alert: LeveretDiskDamage
        expr: increase(leveret_segments_repaired_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} has repaired damaged files, so its disk may be failing'
