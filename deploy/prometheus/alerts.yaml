# Scrape every broker, and every scheduler and agent that has --metrics, under jobs whose names start with
# "tickwell". Alerts about single jobs are Tickwell's own: see `alerts` in a job.
# Beyond loopback, a broker's /metrics takes a token: docs/operations.md has the scrape configuration.
groups:
  - name: tickwell
    rules:
      - alert: TickwellNoScheduler
        expr: max(tickwell_scheduler_role) == 0 or absent(tickwell_scheduler_role)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No scheduler holds the role, so no job fires.
          description: Check that a scheduler runs and reaches etcd. `tickwell status` says more.

      - alert: TickwellNoBroker
        expr: max(tickwell_scheduler_broker_absence_seconds) > 60
        labels: {severity: critical}
        annotations:
          summary: No broker runs. Jobs fire, but no flow is judged and no alert about a job is sent.

      - alert: TickwellJournalFilling
        expr: max(tickwell_scheduler_journal_fill_ratio) > 0.5
        labels: {severity: critical}
        annotations:
          summary: The journal is over half full of runs that history lacks. Once it is full, the oldest go.
          description: See that a broker runs and can write its history.

      - alert: TickwellNoAgent
        expr: sum(tickwell_broker_agents) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No agent is connected, so nothing can run.

      - alert: TickwellServiceDown
        expr: up{job=~"tickwell.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.job }} does not answer."

      - alert: TickwellNoSpare
        expr: count(tickwell_scheduler_role) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Only one scheduler runs, so the role cannot fail over.

      - alert: TickwellRoleKeepsMoving
        expr: sum(increase(tickwell_scheduler_terms_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: The role has moved more than five times in 15 minutes.
          description: Schedulers lose their lease when they or etcd are starved of CPU or disk.

      - alert: TickwellCommitsSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(tickwell_scheduler_commit_duration_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: etcd takes over 250 ms to commit, and every run waits for a commit.
          description: Give etcd a faster disk of its own.

      - alert: TickwellRunsLate
        expr: max(tickwell_runs_lateness_seconds{quantile="0.99"}) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Runs start more than 5 s late.
          description: "`tickwell run list --state queued` gives the reasons. Raise --pool-size, or spread the jobs."

      - alert: TickwellRunsLostOrMissed
        expr: sum by (state) (increase(tickwell_runs_finished_total{state=~"lost|missed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Runs have ended {{ $labels.state }}; `tickwell run list --state {{ $labels.state }}` says why."

      - alert: TickwellAgentCutOff
        expr: tickwell_agent_connected == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Agent {{ $labels.server }} does not reach the role's holder at its --advertise address."

      - alert: TickwellOutputsDropped
        expr: increase(tickwell_agent_dropped_outputs_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Agent {{ $labels.server }} has dropped results or logs, for want of a broker that stores them."

      - alert: TickwellHistoryDown
        expr: tickwell_history_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: History is down or full. Jobs go on firing, but no alert about them is sent.

      - alert: TickwellHistoryBehind
        expr: max(tickwell_archive_lag_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: History is more than a minute behind the journal.

      - alert: TickwellAlertsUndelivered
        expr: sum(increase(tickwell_alerts_sends_total{outcome="failed"}[15m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: A channel keeps refusing alerts. `tickwell status` names it.

      # From etcd's own /metrics.
      - alert: TickwellEtcdFilling
        expr: etcd_mvcc_db_total_size_in_use_in_bytes / etcd_server_quota_backend_bytes > 0.8
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "etcd at {{ $labels.instance }} is over 80% full. Once it is full, no new run opens."
          description: Raise its --quota-backend-bytes, or delete jobs.
