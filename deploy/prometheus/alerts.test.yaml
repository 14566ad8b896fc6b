# For `promtool test rules`.
rule_files: [alerts.yaml]
tests:
  - name: a failover is quiet, a vacancy is not
    interval: 1m
    input_series:
      - {series: 'tickwell_scheduler_role{instance="s1"}', values: 1 1 0 0 0 0 0}
      - {series: 'tickwell_scheduler_role{instance="s2"}', values: 0 0 1 1 0 0 0}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 3m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{alertname="TickwellNoScheduler"}', value: 1}]

  - name: a broker's restart is quiet, its absence is not
    interval: 1m
    input_series:
      - {series: 'tickwell_scheduler_role{instance="s1"}', values: 1x4}
      - {series: 'tickwell_scheduler_broker_absence_seconds{instance="s1"}', values: 0 10 0 50 110}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 3m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: [{labels: '{alertname="TickwellNoBroker"}', value: 1}]

  - name: lost runs fire, failed ones are left to the job's own alerts
    interval: 1m
    input_series:
      - {series: 'tickwell_scheduler_role{instance="s1"}', values: 1x5}
      - {series: 'tickwell_runs_finished_total{state="failed"}', values: 0+10x5}
      - {series: 'tickwell_runs_finished_total{state="lost"}', values: 0 0 0 2 2 2}
    promql_expr_test:
      - expr: count by (alertname, state) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="TickwellRunsLostOrMissed", state="lost"}', value: 1}]
