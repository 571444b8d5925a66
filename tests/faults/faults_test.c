/* Kills, pauses and partitions of real processes, with clients on every node, and a check of all that those have seen.
 * FAULTS sets how many there are, and FAULTS_SEED their order. It prints how long confirms took to resume. */
#include <criterion/criterion.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "faults/site.h"
#include "support/campaign.h"
#include "support/delivery_checker.h"
#include "support/seeded.h"

enum { WINDOW = 8, PROGRESS = 24, PREFETCH = 16, ALL_NODES = (1 << SITE_NODES) - 1, HANG_SECONDS = 120 };
enum fault { FAULT_KILL, FAULT_PAUSE, FAULT_CUT, FAULT_STOP, FAULT_CUT_OTHERS, FAULT_KILL_ALL, FAULT_COUNT };

static const char *const fault_names[FAULT_COUNT] = {"kill",    "pause", "cut", "stop", "cut between the others",
                                                     "kill all"};
static const char *const subject_names[SUBJECT_COUNT] = {"queue", "stream"};

struct clients {
    struct peer writer, reader;
    uint64_t id, published, confirmed;
    struct consumer_view consumer_view;
};

static struct site site;
static struct clients clients[SITE_NODES][SUBJECT_COUNT];
static struct delivery_checker checker;
static struct seeded chance;
static uint64_t last_writer_id;
static double longest_waits[FAULT_COUNT];

static void connect_clients(unsigned node)
{
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++) {
        struct clients *own = &clients[node][subject];
        own->id = ++last_writer_id;
        own->published = own->confirmed = 0;
        site_connect(&site, node, &own->writer);
        site_connect(&site, node, &own->reader);
        peer_declare(&own->writer, subject_names[subject], subject == SUBJECT_QUEUE ? QUEUE_QUORUM : QUEUE_STREAM);
        if (subject == SUBJECT_QUEUE)
            peer_consume(&own->reader, subject_names[subject], QUEUE_QUORUM, PREFETCH);
        else
            peer_consume_from(&own->reader, subject_names[subject], own->consumer_view.next_offset, 10 * PREFETCH);
    }
}

static void drop_clients(unsigned node)
{
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++) {
        peer_drop(&clients[node][subject].writer);
        peer_drop(&clients[node][subject].reader);
        sorted_map_free(&clients[node][subject].consumer_view.last_by_writer);
    }
}

/* ---- Traffic ---- */

static void publish(struct clients *own, enum subject subject)
{
    uint64_t number = (own->id << 32) + ++own->published;
    delivery_checker_note(&checker.published[subject], number);
    peer_publish(&own->writer, subject_names[subject], number);
}

/* Returns whether anything has come. */
static bool listen_to(struct clients *own, enum subject subject)
{
    bool confirms = peer_has_news(&own->writer), deliveries = peer_has_news(&own->reader);
    if (confirms) {
        own->confirmed = peer_next(&own->writer).tag;
        ranges_add(&checker.confirmed[subject],
                   (struct range){(own->id << 32) + 1, (own->id << 32) + own->confirmed + 1});
    }
    for (unsigned taken = 0; taken < PREFETCH && peer_has_news(&own->reader); taken++) {
        struct news news = peer_next(&own->reader);
        const char *fault =
            subject == SUBJECT_QUEUE
                ? delivery_checker_queue_delivery(&checker, &own->consumer_view, news.number, news.redelivered)
                : delivery_checker_stream_delivery(&checker, &own->consumer_view, news.number, news.offset);
        if (fault)
            cr_assert_fail("%s", fault);
        peer_ack(&own->reader, news.tag);
    }
    return confirms || deliveries;
}

/* `nodes` has a bit for each whose clients take part. */
static void take_turn(unsigned nodes, bool publishes)
{
    bool heard = false;
    for (unsigned i = 0; i < SITE_NODES * SUBJECT_COUNT; i++) {
        struct clients *own = &clients[i / SUBJECT_COUNT][i % SUBJECT_COUNT];
        if (!(nodes >> i / SUBJECT_COUNT & 1))
            continue;
        while (publishes && own->published < own->confirmed + WINDOW)
            publish(own, i % SUBJECT_COUNT);
        heard |= listen_to(own, i % SUBJECT_COUNT);
    }
    if (!heard)
        usleep(200);
}

/* Until each writer on the `awaited` nodes has had that many more messages confirmed, published from now on. */
static void make_progress(unsigned nodes, unsigned awaited, uint64_t count)
{
    uint64_t goals[SITE_NODES * SUBJECT_COUNT];
    for (unsigned i = 0; i < LENGTH(goals); i++)
        goals[i] =
            awaited >> i / SUBJECT_COUNT & 1 ? clients[i / SUBJECT_COUNT][i % SUBJECT_COUNT].published + count : 0;
    alarm(HANG_SECONDS);
    for (unsigned i = 0; i < LENGTH(goals); i++)
        while (clients[i / SUBJECT_COUNT][i % SUBJECT_COUNT].confirmed < goals[i])
            take_turn(nodes, true);
}

/* ---- Faults ---- */

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void await_recovery(enum fault fault, unsigned nodes, unsigned awaited)
{
    double start = seconds();
    make_progress(nodes, awaited, 1);
    double waited = seconds() - start;
    longest_waits[fault] = MAX(longest_waits[fault], waited);
    make_progress(nodes, awaited, PROGRESS);
}

static void restart(enum fault fault, unsigned victim)
{
    unsigned others = ALL_NODES & ~(1U << victim);
    checker.has_released |= fault == FAULT_STOP;
    program_signal(&site.programs[victim], fault == FAULT_STOP ? SIGTERM : SIGKILL);
    drop_clients(victim);
    await_recovery(fault, others, others);
    (fault == FAULT_STOP ? program_await_exit : program_kill)(&site.programs[victim]);
    site_launch(&site, victim);
    connect_clients(victim);
}

static void cut_off(unsigned victim)
{
    uint64_t before[SUBJECT_COUNT];
    site_cut(victim, true);
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++) {
        before[subject] = clients[victim][subject].published;
        publish(&clients[victim][subject], subject);
    }
    await_recovery(FAULT_CUT, ALL_NODES, ALL_NODES & ~(1U << victim));
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++)
        cr_assert_leq(clients[victim][subject].confirmed, before[subject], "a minority has confirmed");
    site_cut(victim, false);
}

static void kill_all(unsigned first)
{
    for (unsigned node = 0; node < SITE_NODES; node++)
        program_signal(&site.programs[node], SIGKILL);
    for (unsigned node = 0; node < SITE_NODES; node++) {
        drop_clients(node);
        program_kill(&site.programs[node]);
    }
    for (unsigned turn = 0; turn < SITE_NODES; turn++)
        site_launch(&site, (first + turn) % SITE_NODES);
    for (unsigned node = 0; node < SITE_NODES; node++)
        connect_clients(node);
}

static void inflict(enum fault fault, unsigned victim)
{
    unsigned others = ALL_NODES & ~(1U << victim);
    if (fault == FAULT_KILL || fault == FAULT_STOP) {
        restart(fault, victim);
    } else if (fault == FAULT_PAUSE) {
        program_signal(&site.programs[victim], SIGSTOP);
        await_recovery(fault, others, others);
        program_signal(&site.programs[victim], SIGCONT);
    } else if (fault == FAULT_CUT) {
        cut_off(victim);
    } else if (fault == FAULT_CUT_OTHERS) {
        site_cut_others(victim, true);
        await_recovery(fault, ALL_NODES, 1U << victim);
        site_cut_others(victim, false);
    } else {
        kill_all(victim);
    }
}

/* ---- The run ---- */

static void verify(void)
{
    make_progress(ALL_NODES, ALL_NODES, 1);
    for (unsigned node = 0; node < SITE_NODES; node++) {
        struct clients *own = &clients[node][SUBJECT_STREAM];
        peer_drop(&own->reader);
        site_connect(&site, node, &own->reader);
        peer_consume_from(&own->reader, subject_names[SUBJECT_STREAM], own->consumer_view.next_offset = 0,
                          100 * PREFETCH);
    }
    for (unsigned node = 0; node < SITE_NODES; node++)
        while (!delivery_checker_has_all(&checker, SUBJECT_QUEUE) ||
               !delivery_checker_has_all(&checker, SUBJECT_STREAM) ||
               clients[node][SUBJECT_STREAM].consumer_view.next_offset < sorted_map_count(&checker.stream))
            take_turn(ALL_NODES, false);
}

Test(faults, nothing_confirmed_is_lost_or_reordered_and_all_readers_agree)
{
    uint64_t count = campaign_setting("FAULTS", 2 * FAULT_COUNT);
    chance.state = campaign_setting("FAULTS_SEED", 1);
    site_init(&site);
    for (unsigned node = 0; node < SITE_NODES; node++)
        site_launch(&site, node);
    for (unsigned node = 0; node < SITE_NODES; node++)
        connect_clients(node);
    for (uint64_t i = 0; i < count; i++) {
        make_progress(ALL_NODES, ALL_NODES, 1 + seeded_below(&chance, PROGRESS));
        inflict(i < FAULT_COUNT ? i : seeded_below(&chance, FAULT_COUNT),
                i == 0 ? 0 : seeded_below(&chance, SITE_NODES));
    }
    verify();
    for (enum fault fault = 0; fault < FAULT_KILL_ALL; fault++)
        printf("%s: confirms resumed within %.0f ms\n", fault_names[fault], 1000 * longest_waits[fault]);
    printf("the stream has %zu messages\n", sorted_map_count(&checker.stream));
    for (unsigned node = 0; node < SITE_NODES; node++)
        drop_clients(node);
    site_free(&site);
    delivery_checker_free(&checker);
}
