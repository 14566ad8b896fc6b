apps:
  - name: APP
    timezone: Europe/Berlin
    distribution: one
    selection: best_health
    alerts: {enabled: false, notify: [APP], on: [failure, recovery]}
    allow: [shell, http]
    max_running: 5
    max_jobs: 50
    jobs_per_sub_app: 3
    auto_scale: true
channels:
  - {name: APP, url: "http://127.0.0.1:9/${secret:hook}"}
calendars:
  - {name: APP, weekdays: [mon, fri], include: [2090-12-17], exclude: [2090-12-25], timezone: Asia/Tokyo}
jobs:
  - app: APP
    name: lamp
    description: "Two lines,\nwith ü: and # in them "
    cron: "30 18 * * *"
    timezone: America/New_York
    start: 2090-01-01
    end: 2091-01-01
    calendar: APP
    jitter: 1m30s
    handler: echo
    params: {state: on, id: "007", ratio: 1.0, nested: [null, true, {}]}
    tags: {floor: "1", "no": ""}
    distribution: grid
    selection: hash
    servers: [beta, alpha]
    labels: {tier: batch}
    prepare: before
    reduce: after
    tolerate_failures: true
    max_parallel: 4
    overlap: queue
    max_concurrency: 2
    catch_up: {window: 5m, older: skip}
    start_deadline: 1h
    retries: 3
    retry_delay: 500ms
    task_retries: 1
    timeout: 2d
    priority: -5
    paused: true
    alerts: {enabled: true, notify: [APP], on: [consecutive_failures, timeout, no_agent, missed, stalled]}
  - {app: APP, name: once, at: 2090-01-01T01:00, shell: "echo 'ü'\necho b", env: {V: 1.10, KEY: "${secret:key}"}, cwd: "~"}
  - {app: APP, name: rate, every: 30d, script: {interpreter: sh -e, source: "true\n  true\n"}, instances: 2, paused: false}
  - app: APP
    name: delay
    second_delay: 5s
    start: 2090-01-01T00:00:00.250Z
    http: {url: "http://127.0.0.1:9/x?a=1", method: PUT, headers: {Accept: text/csv}, body: "a,b\r\n"}
    shards: [1, "2", {three: 3}]
flows:
  - name: APP
    when: cpu > 1000
    for: 10s
    until: cpu < 60
    cooldown: 1m
    servers: [alpha]
    labels: {tier: batch}
    then:
      new_jobs: queue
      except_priority: 0
      pool_size: 8
      log_level: warning
      scheduler_role: give_up
      run_job: APP/lamp
      notify: [APP]
