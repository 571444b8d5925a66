/* Plays seeded random sequences of operations against two brokers, and reports where a client could tell them apart. */
#include <err.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "differential/comparison.h"
#include "support/check.h"
#include "support/scratch.h"

static const char usage[] =
    "usage: differential [OPTION]... [URL URL]\n"
    "  URL              amqp://USER:PASSWORD@HOST:PORT/VHOST (the conformance suite's broker, twice)\n"
    "  --seed N         the first seed (1)\n"
    "  --sequences N    how many seeds to play (100)\n"
    "  --length N       operations in a sequence (200)\n"
    "  --jobs N         sequences in flight (16)\n"
    "  --stop-after N   start no more after N differences (3)\n"
    "  --no-shrink      print a differing sequence whole\n"
    "  --verbose        print every sequence\n";

/* A job's exit status is this plus its result, which no crash can be mistaken for. */
enum { RESULT_STATUS = 10, EXIT_TROUBLE = 2 };

struct campaign {
    struct comparison_setup setup;
    struct comparison_options options;
    int seed, sequences, jobs, stop_after;
    int running, results[RESULT_DIFFERENT + 1];
};

static _Noreturn void refuse_usage(void)
{
    fputs(usage, stderr);
    exit(EXIT_TROUBLE);
}

static int positive(const char *text)
{
    char *end;
    long number = strtol(text, &end, 10);
    if (*end || number < 1 || number > INT32_MAX / 2)
        refuse_usage();
    return (int)number;
}

static struct login parse_url(char *url)
{
    struct amqp_connection_info info;
    if (amqp_parse_url(url, &info) != AMQP_STATUS_OK || info.ssl)
        refuse_usage();
    return (struct login){info.host, info.port, info.user, info.password, info.vhost};
}

static struct campaign parse_arguments(int argc, char *argv[])
{
    struct campaign campaign = {.setup.length = 200, .seed = 1, .sequences = 100, .jobs = 16, .stop_after = 3};
    int no_shrink = 0, verbose = 0, index = 0;
    /* In the order of `options`. */
    int *numbers[] = {&campaign.seed, &campaign.sequences, &campaign.setup.length, &campaign.jobs,
                      &campaign.stop_after};
    const struct option options[] = {
        {"seed", required_argument, NULL, 'n'},       {"sequences", required_argument, NULL, 'n'},
        {"length", required_argument, NULL, 'n'},     {"jobs", required_argument, NULL, 'n'},
        {"stop-after", required_argument, NULL, 'n'}, {"no-shrink", no_argument, &no_shrink, 1},
        {"verbose", no_argument, &verbose, 1},        {0},
    };
    for (int found; (found = getopt_long(argc, argv, "", options, &index)) != -1;) {
        if (found == 'n')
            *numbers[index] = positive(optarg);
        else if (found != 0)
            refuse_usage();
    }
    if (argc - optind != 2 && argc != optind)
        refuse_usage();
    for (int side = 0; side < 2; side++)
        campaign.setup.brokers[side] = argc > optind ? parse_url(argv[optind + side]) : broker_login();
    campaign.options = (struct comparison_options){.shrink = !no_shrink, .verbose = verbose};
    return campaign;
}

static void start_job(struct campaign *campaign, int seed)
{
    pid_t child = fork();
    if (child < 0)
        err(EXIT_TROUBLE, "fork");
    if (child == 0)
        _exit(RESULT_STATUS + (int)comparison_run(&campaign->setup, (uint64_t)seed, campaign->options));
    campaign->running++;
}

static void finish_job(struct campaign *campaign)
{
    int status;
    if (wait(&status) < 0)
        err(EXIT_TROUBLE, "wait");
    int result = WIFEXITED(status) ? WEXITSTATUS(status) - RESULT_STATUS : -1;
    campaign->results[result >= 0 && result < RESULT_DIFFERENT ? result : RESULT_DIFFERENT]++;
    campaign->running--;
}

int main(int argc, char *argv[])
{
    struct campaign campaign = parse_arguments(argc, argv);
    const int *results = campaign.results;
    int64_t start = clock_ms();

    comparison_setup_open(&campaign.setup);
    for (int i = 0; i < campaign.sequences && results[RESULT_DIFFERENT] < campaign.stop_after; i++) {
        start_job(&campaign, campaign.seed + i);
        if (campaign.running == campaign.jobs)
            finish_job(&campaign);
    }
    while (campaign.running > 0)
        finish_job(&campaign);
    printf("%d sequences agreed, %d more agreed on replay, %d differed, in %" PRId64 " s\n", results[RESULT_SAME],
           results[RESULT_SAME_ON_REPLAY], results[RESULT_DIFFERENT], (clock_ms() - start) / 1000);
    comparison_setup_close(&campaign.setup);
    connection_release_all();
    scratch_release();
    return results[RESULT_DIFFERENT] > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
