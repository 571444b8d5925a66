/* leveret-perf: loads a broker, measures it, and checks what comes back.
 * Exits with 1 if the run or a check failed, and with 2 for bad options. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <time.h>

#include "flags.h"
#include "payload.h"
#include "report.h"
#include "worker.h"

static struct run run;

/* The first signal ends the run in order, and a second the process. */
static void on_signal(int number)
{
    run.stopping = true;
    signal(number, SIG_DFL);
}

static size_t worker_count(void)
{
    return run.options->producers + run.options->consumers;
}

static double seconds_between(uint64_t from_ns, uint64_t to_ns)
{
    return (double)(to_ns - from_ns) / (double)SECOND_NS;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    worker->failed = !(worker->is_producer ? producer_run : consumer_run)(worker, &worker->error);
    if (worker->failed)
        run.failed = true;
    run.workers_left--;
    return NULL;
}

static bool on_each_queue(bool (*action)(struct session *, const char *, struct error *), struct error *err)
{
    const struct options *options = run.options;
    struct session *session = options->declarer->open(options, &options->targets[0], err);
    if (!session)
        return false;
    bool done = true;
    for (size_t i = 0; done && i < options->queue_count; i++)
        done = action(session, options_queue(options, i).text, err);
    options->declarer->close(session);
    return done;
}

static bool connect_workers(struct worker *workers, struct error *err)
{
    const struct options *options = run.options;
    const struct driver *driver = options->driver;
    for (size_t i = 0; i < worker_count(); i++) {
        struct worker *worker = &workers[i];
        worker->run = &run;
        worker->is_producer = i < options->producers;
        worker->index = (uint32_t)(worker->is_producer ? i : i - options->producers);
        worker->session = driver->open(options, &options->targets[i % options->target_count], err);
        if (!worker->session || !(worker->is_producer ? driver->start_producing : driver->start_consuming)(
                                    worker->session, options_queue(options, worker->index).text, err))
            return false;
    }
    return true;
}

/* `reported` is the sum of the earlier lines. */
static void report_interval(const struct worker *workers, struct worker_stats *reported, uint64_t from_ns,
                            uint64_t to_ns)
{
    double seconds = seconds_between(from_ns, to_ns);
    struct period period = {.producing_seconds = seconds, .consuming_seconds = seconds};
    for (size_t i = 0; i < worker_count(); i++)
        worker_stats_merge(&period.stats, &workers[i].stats, 1);
    worker_stats_merge(&period.stats, reported, -1);
    worker_stats_merge(reported, &period.stats, 1);

    char label[32];
    snprintf(label, sizeof label, "%.0f s", seconds_between(run.start_ns, to_ns));
    report_line(run.options->json ? stderr : stdout, label, &period);
}

/* Producers that have no limit of their own end with the consumers. */
static bool is_over(uint64_t now)
{
    const struct options *options = run.options;
    if (options->seconds)
        return now - run.start_ns >= options->seconds * SECOND_NS;
    bool satisfied = options->consumers && !options->producer_messages;
    for (size_t i = 0; satisfied && i < options->consumers; i++)
        satisfied = tracker_is_satisfied(run.tracker, i);
    return satisfied;
}

static void supervise(const struct worker *workers)
{
    struct worker_stats reported = {0};
    for (uint64_t line_ns = run.start_ns; run.workers_left > 0;) {
        nanosleep(&(struct timespec){.tv_nsec = POLL_INTERVAL_NS}, NULL);
        uint64_t now = clock_ns();
        if (is_over(now))
            run.stopping = true;
        if (now - line_ns >= run.options->interval * SECOND_NS) {
            report_interval(workers, &reported, line_ns, now);
            line_ns = now;
        }
    }
}

static bool summarize(const struct worker *workers, struct error *err)
{
    struct period whole = {0};
    for (const struct worker *worker = workers; worker < workers + worker_count(); worker++) {
        if (worker->failed)
            return FAIL(err, "a %s: %s", worker->is_producer ? "producer" : "consumer", worker->error.text);
        double *seconds = worker->is_producer ? &whole.producing_seconds : &whole.consuming_seconds;
        *seconds = MAX(*seconds, seconds_between(run.start_ns, MAX(worker->end_ns, run.start_ns)));
        worker_stats_merge(&whole.stats, &worker->stats, 1);
    }
    report_summary(&whole, run.options->json);
    return true;
}

static bool run_workers(struct worker *workers, struct error *err)
{
    signal(SIGINT, on_signal);
    signal(SIGTERM, on_signal);
    run.producers_left = run.options->producers;
    run.workers_left = worker_count();
    run.start_ns = clock_ns();
    size_t started = 0;
    int cause = 0;
    while (started < worker_count() &&
           !(cause = pthread_create(&workers[started].thread, NULL, work, &workers[started])))
        started++;
    if (cause)
        run.failed = true;
    else
        supervise(workers);
    for (size_t i = 0; i < started; i++)
        pthread_join(workers[i].thread, NULL);
    return cause ? FAIL(err, "cannot start a thread: %s", strerror(cause)) : summarize(workers, err);
}

static bool measure(struct error *err)
{
    const struct options *options = run.options;
    bool only_deletes = worker_count() == 0 && options->delete_queues;
    if (!options->predeclared && !only_deletes && !on_each_queue(options->declarer->declare, err))
        return false;
    struct worker *workers = xcalloc(worker_count() + 1, sizeof *workers);
    run.tracker = tracker_create(options);
    bool fine = connect_workers(workers, err) && run_workers(workers, err);
    for (size_t i = 0; i < worker_count() && workers[i].session; i++)
        options->driver->close(workers[i].session);
    tracker_destroy(run.tracker);
    free(workers);

    struct error later;
    return (!options->delete_queues || on_each_queue(options->declarer->remove, fine ? err : &later)) && fine;
}

static void prepare_process(void)
{
    signal(SIGPIPE, SIG_IGN);
    /* Otherwise a paced producer wakes up to 50 microseconds late, and sends in bursts. */
    prctl(PR_SET_TIMERSLACK, 1UL);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

int main(int argc, char **argv)
{
    static struct options options;
    struct error err;
    if (!options_parse(&options, argc, argv, &err)) {
        fprintf(stderr, "leveret-perf: %s\n", err.text);
        return 2;
    }
    if (options.help) {
        flags_print_usage();
        return 0;
    }
    prepare_process();
    payload_init();
    run.options = &options;
    random_fill(&run.id, sizeof run.id);
    run.id <<= INDEX_BITS;
    if (measure(&err))
        return 0;
    fprintf(stderr, "leveret-perf: %s\n", err.text);
    return 1;
}
