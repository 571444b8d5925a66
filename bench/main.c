/* leveret-perf: loads a broker, measures it, and checks what comes back.
 * Exits with 1 if the run or a check failed, and with 2 for bad options. */
#include <signal.h>
#include <time.h>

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

static bool is_producer(const struct worker *worker)
{
    return worker->index < run.options->producers;
}

static double seconds_between(uint64_t from_ns, uint64_t to_ns)
{
    return (double)(to_ns - from_ns) / (double)SECOND_NS;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    worker->failed = !(is_producer(worker) ? producer_run : consumer_run)(worker, &worker->error);
    worker->end_ns = clock_ns();
    if (worker->failed)
        run.failed = true;
    run.workers_left--;
    return NULL;
}

static bool with_session(bool (*action)(struct session *, struct error *), struct error *err)
{
    const struct driver *driver = run.options->target.driver;
    struct session *session = driver->open(run.options, err);
    if (!session)
        return false;
    bool done = action(session, err);
    driver->close(session);
    return done;
}

static bool connect_workers(struct worker *workers, struct error *err)
{
    const struct driver *driver = run.options->target.driver;
    for (uint32_t i = 0; i < worker_count(); i++) {
        struct worker *worker = &workers[i];
        worker->run = &run;
        worker->index = i;
        worker->session = driver->open(run.options, err);
        if (!worker->session ||
            !(is_producer(worker) ? driver->start_producing : driver->start_consuming)(worker->session, err))
            return false;
    }
    return true;
}

/* `reported` is the sum of the earlier lines. */
static void report_interval(const struct worker *workers, struct tally *reported, uint64_t from_ns, uint64_t to_ns)
{
    double seconds = seconds_between(from_ns, to_ns);
    struct period period = {.producing_seconds = seconds, .consuming_seconds = seconds};
    for (size_t i = 0; i < worker_count(); i++)
        tally_merge(&period.tally, &workers[i].tally, 1);
    tally_merge(&period.tally, reported, -1);
    tally_merge(reported, &period.tally, 1);

    char label[32];
    snprintf(label, sizeof label, "%.0f s", seconds_between(run.start_ns, to_ns));
    report_line(run.options->json ? stderr : stdout, label, &period);
}

static void supervise(const struct worker *workers)
{
    struct tally reported = {0};
    for (uint64_t line_ns = run.start_ns; run.workers_left > 0;) {
        nanosleep(&(struct timespec){.tv_nsec = GLANCE_NS}, NULL);
        uint64_t now = clock_ns();
        if (run.options->seconds && now - run.start_ns >= run.options->seconds * SECOND_NS)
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
            return FAIL(err, "a %s: %s", is_producer(worker) ? "producer" : "consumer", worker->error.text);
        double *seconds = is_producer(worker) ? &whole.producing_seconds : &whole.consuming_seconds;
        *seconds = MAX(*seconds, seconds_between(run.start_ns, worker->end_ns));
        tally_merge(&whole.tally, &worker->tally, 1);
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
    const struct driver *driver = run.options->target.driver;
    /* Readers alone take the stream as it is, whatever its arguments. */
    if (run.options->producers && !with_session(driver->declare, err))
        return false;
    struct worker *workers = xcalloc(worker_count() + 1, sizeof *workers);
    bool fine = connect_workers(workers, err) && run_workers(workers, err);
    for (size_t i = 0; i < worker_count() && workers[i].session; i++)
        driver->close(workers[i].session);
    free(workers);

    struct error later;
    return (!run.options->delete_stream || with_session(driver->remove, fine ? err : &later)) && fine;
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
        options_print_usage();
        return 0;
    }
    signal(SIGPIPE, SIG_IGN);
    payload_init();
    run.options = &options;
    random_fill(&run.id, sizeof run.id);
    if (measure(&err))
        return 0;
    fprintf(stderr, "leveret-perf: %s\n", err.text);
    return 1;
}
