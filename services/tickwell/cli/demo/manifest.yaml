jobs:
  - app: demo
    name: heartbeat
    description: A fixed rate, trigger to trigger.
    every: 2s
    handler: demo_heartbeat

  - app: demo
    name: report
    description: A shell command on a cron schedule with seconds.
    cron: "*/10 * * * * ?"
    shell: echo "report for $TICKWELL_SCHEDULED_AT"

  - app: demo
    name: lamp-on
    description: Ordinary cron, in a time zone of its own.
    cron: "30 18 * * *"
    timezone: Europe/Berlin
    handler: demo_switch
    params: {device: 17, state: "on"}
    tags: {room: kitchen}

  - app: demo
    name: poll-orders
    description: Starts again three seconds after it ends, however long it took.
    second_delay: 3s
    handler: demo_poll_orders

  - app: demo
    name: count-primes
    description: Map/reduce over every agent, on a second delay.
    second_delay: 15s
    distribution: grid
    handler: demo_split
    reduce: demo_total
    params: {below: 1000000, slices: 200}

  - app: demo
    name: flaky-upload
    description: Fails now and then, to give the records something to show.
    every: 3s
    handler: demo_upload

  - app: demo
    name: clear-backlog
    description: Has no schedule; the flow demo-backlog runs it.
    handler: demo_clear_backlog

flows:
  - name: demo-backlog
    when: gauge("demo_backlog") > 50
    for: 3s
    until: gauge("demo_backlog") < 20
    then: {run_job: demo/clear-backlog}
