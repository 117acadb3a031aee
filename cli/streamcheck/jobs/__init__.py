"""Spreads a command's work over several processes, for `--jobs`.

The command's own process is one of the jobs. The others are forked from it before it has threads or
engine workers, so they import nothing again, and each starts workers of its own.

`Jobs.map` sends every forked job the same task and the same list of items. Each job, the first one
included, then takes the next item from a shared counter whenever it is free. So the command never
waits for a job that is still importing an engine, and a slow item holds up only its own job.

The results are yielded in the order of the items. An item on which a forked job raises or dies is
run again in the command's own process. So an error is reported as it would be with one job.
"""
