"""One adapter for each system. Each runs in a process of its own and answers the same commands.

    store(jobs)        build and store the jobs, the fastest way the system offers; the seconds it took
    start(schedules)   begin running jobs; `schedules` lists the (cron, zone) pairs in use
    calls(count, ...)  wait for that many handler calls; each one's argument and wall-clock time
    next_fires()       job id -> next fire, in seconds since the epoch

A job is {id, n, target, ...} with `cron` and `zone`, or `at_ms`. `n` is its argument, and `target`
is "async", "def" or a webhook's URL. The Redis to use is in BENCH_REDIS_URL.
"""
