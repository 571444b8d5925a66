#include "differential/comparison.h"

#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "differential/describe.h"
#include "differential/player.h"
#include "support/check.h"
#include "support/table.h"

enum { REPORT_BYTES = 1 << 20, PAUSE_MS = 5 };

struct care {
    int quiet_rounds;
    /* How long a broker that lags is given to catch up with the other. Only a disagreement waits. */
    int grace_ms;
};

static const struct care quick = {1, 1000}, careful = {4, 3000}, shrinking = {2, 100};

/* Written by the process that plays, and read by its parent. */
struct outcome {
    bool agreed;
    size_t size;
    char report[REPORT_BYTES];
    bool performed[]; /* For each operation. */
};

struct comparison {
    const struct comparison_setup *setup;
    uint64_t seed;
    int count;
    bool *kept; /* Which operations to play. */
};

static struct outcome *outcome;

static void report(const char *text)
{
    size_t size = strnlen(text, REPORT_BYTES - 1 - outcome->size);
    memcpy(outcome->report + outcome->size, text, size);
    outcome->size += size;
    outcome->report[outcome->size] = '\0';
}

void check_abandon(const char *text)
{
    if (!outcome)
        errx(2, "%s", text);
    report(text_format("    failed: %s\n", text));
    _exit(EXIT_FAILURE);
}

static bool views_agree(struct player *const players[2])
{
    return strcmp(player_view(players[0]), player_view(players[1])) == 0;
}

static bool settle_and_compare(struct player *const players[2], struct care care)
{
    for (int64_t deadline = 0;; clock_sleep_ms(PAUSE_MS)) {
        player_settle(players[0], care.quiet_rounds);
        player_settle(players[1], care.quiet_rounds);
        if (views_agree(players)) {
            report(player_view(players[0]));
            return true;
        }
        if (deadline == 0)
            deadline = clock_ms() + care.grace_ms;
        else if (clock_ms() > deadline)
            break;
    }
    report(
        text_format("    first broker:\n%s    second broker:\n%s", player_view(players[0]), player_view(players[1])));
    return false;
}

static void play_here(const struct comparison *comparison, struct care care)
{
    int length = comparison->setup->length;
    struct sequence sequences[2];
    struct player *players[2];
    for (int side = 0; side < 2; side++) {
        sequences[side] = sequence_generate(comparison->seed, length, text_format("%s.", text_unique()));
        players[side] =
            player_start(comparison->setup->brokers[side], sequences[side].prefix, comparison->setup->pacer_queue);
    }
    bool agreed = true;
    for (int i = 0, left = length; i < comparison->count && agreed; i++) {
        if (!comparison->kept[i] || (left <= 0 && i < sequence_ending(length)))
            continue;
        const struct operation *op = &sequences[0].operations[i];
        check_start_watchdog();
        /* Set beforehand, for an operation that ends the play. */
        outcome->performed[i] = true;
        outcome->performed[i] = player_perform(players[0], op);
        if (!outcome->performed[i])
            continue;
        left--;
        report(text_format("  %s\n", text_replace(describe_operation(op), sequences[0].prefix, "")));
        CHECK(player_perform(players[1], &sequences[1].operations[i]));
        agreed = settle_and_compare(players, care);
    }
    player_finish(players[0]);
    player_finish(players[1]);
    outcome->agreed = agreed;
}

/* Returns whether the brokers agreed, and leaves the details in `outcome`. */
static bool play(const struct comparison *comparison, struct care care)
{
    outcome->agreed = false;
    outcome->size = 0;
    report("");
    memset(outcome->performed, false, (size_t)comparison->count);
    pid_t child = fork();
    if (child == 0) {
        play_here(comparison, care);
        _exit(EXIT_SUCCESS);
    }
    if (child < 0 || waitpid(child, NULL, 0) != child)
        err(2, "playing a sequence");
    return outcome->agreed;
}

static void keep_performed(struct comparison *comparison)
{
    memcpy(comparison->kept, outcome->performed, (size_t)comparison->count);
}

/* Leaves out `span` operations from `first` on, unless the brokers then agree. Returns whether it left any out. */
static bool try_without(struct comparison *comparison, int first, int span)
{
    struct comparison trial = *comparison;
    trial.kept = scratch_copy(comparison->kept, (size_t)comparison->count);
    int removed = 0;
    for (int i = first; i < comparison->count && removed < span; i++) {
        removed += trial.kept[i];
        trial.kept[i] = false;
    }
    if (play(&trial, shrinking))
        return false;
    keep_performed(comparison);
    return true;
}

static void shrink(struct comparison *comparison)
{
    keep_performed(comparison);
    for (int span = (comparison->setup->length + 3) / 4; span > 0;) {
        bool shrunk = false;
        for (int first = 0, passed = 0; first < comparison->count; first++) {
            if (!comparison->kept[first] || passed++ % span != 0 || !try_without(comparison, first, span))
                continue;
            shrunk = true;
            passed = 0;
        }
        if (span > 1 || !shrunk)
            span /= 2;
    }
}

static void print_report(uint64_t seed, const char *heading, const char *text)
{
    /* In one write, so that the reports of several jobs do not mix. */
    const char *whole = text_format("seed %" PRIu64 ": %s\n%s\n", seed, heading, text);
    if (write(STDOUT_FILENO, whole, strlen(whole)) < 0)
        err(2, "printing a report");
}

static const char *shortest_report(struct comparison *comparison)
{
    const char *whole = text_format("%s", outcome->report);
    shrink(comparison);
    /* Shrinking plays in haste, and may have kept an accident of timing in place of the difference. */
    return play(comparison, careful) ? whole : outcome->report;
}

enum comparison_result comparison_run(const struct comparison_setup *setup, uint64_t seed,
                                      struct comparison_options options)
{
    struct comparison comparison = {setup, seed, sequence_count(setup->length), NULL};
    comparison.kept = memset(scratch_alloc((size_t)comparison.count), true, (size_t)comparison.count);
    outcome = mmap(NULL, sizeof *outcome + (size_t)comparison.count, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
                   -1, 0);
    if (outcome == MAP_FAILED)
        err(2, "mmap");

    bool agreed = play(&comparison, quick);
    if (options.verbose)
        print_report(seed, agreed ? "the brokers agree" : "to be replayed", outcome->report);
    if (agreed)
        return RESULT_SAME;
    if (play(&comparison, careful))
        return RESULT_SAME_ON_REPLAY;
    print_report(seed, "the brokers differ", options.shrink ? shortest_report(&comparison) : outcome->report);
    return RESULT_DIFFERENT;
}

void comparison_setup_open(struct comparison_setup *setup)
{
    setup->pacer_queue = text_unique();
    for (int side = 0; side < 2; side++) {
        struct channel *channel = channel_open(connection_open_as(setup->brokers[side]));
        CALL(channel, queue_declare, .queue = bytes_of(setup->pacer_queue), .durable = true,
             .arguments = queue_arguments(QUORUM, TABLE1("x-max-length", INTEGER(1))));
        connection_close(channel->connection);
    }
}

void comparison_setup_close(const struct comparison_setup *setup)
{
    for (int side = 0; side < 2; side++) {
        struct channel *channel = channel_open(connection_open_as(setup->brokers[side]));
        CALL(channel, queue_delete, .queue = bytes_of(setup->pacer_queue));
        connection_close(channel->connection);
    }
}
