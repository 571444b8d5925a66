/* SIGKILL under load: whatever was confirmed or declared is back, whole and in order.
 * The seed chooses after how many confirms each kill comes. LEVERET_SEED changes it, and LEVERET_KILLS their number. */
#include <criterion/criterion.h>
#include <inttypes.h>
#include <stdio.h>

#include "core/base/ring.h"
#include "process/peer.h"
#include "support/campaign.h"
#include "support/seeded.h"

#define QUEUE "load"

enum { KILLS = 20, CONFIRMS_MAX = 1500, WINDOW_MAX = 300, PREFETCH = 200 };

enum fate {
    DOUBTFUL, /* Not confirmed: it may be in the queue or not. */
    OWED,
    ACKED,   /* A kill may lose the ack. A confirm that comes later changes nothing. */
    MISSING, /* A consumer has passed its place, so it must never come back. */
};

/* One start of the broker. */
struct round {
    struct peer peer;
    uint64_t first;     /* The number of its first message, which has the tag 1. */
    uint64_t confirmed; /* How many, as confirms come in order. */
    uint64_t expected;  /* The least number that the next delivery may have. */
    uint64_t acks_left;
};

static struct program program;
static struct seeded chance;
static enum queue_type type;
static struct ring fates; /* By number. */
static unsigned declared;

static void set_up(void)
{
    program_init(&program);
    chance.state = campaign_setting("LEVERET_SEED", 1);
    fates = RING_OF(enum fate);
}

static void tear_down(void)
{
    program_free(&program);
    ring_free(&fates);
}

TestSuite(kill, .init = set_up, .fini = tear_down);

static enum fate *fate_of(uint64_t number)
{
    if (number >= fates.count)
        cr_assert_fail("message %" PRIu64 " was never published", number);
    return ring_at(&fates, number);
}

static void publish(struct round *round)
{
    peer_publish(&round->peer, QUEUE, fates.count);
    RING_PUSH(&fates, enum fate) = DOUBTFUL;
}

static void take_confirm(struct round *round, struct news news)
{
    if (news.tag <= round->confirmed || (!news.multiple && news.tag != round->confirmed + 1))
        cr_assert_fail("confirm %" PRIu64 " came out of turn", news.tag);
    for (; round->confirmed < news.tag; round->confirmed++) {
        enum fate *fate = fate_of(round->first + round->confirmed);
        *fate = *fate == ACKED ? ACKED : OWED;
    }
}

static void take_delivery(struct round *round, struct news news)
{
    if (news.number < round->expected || *fate_of(news.number) == MISSING)
        cr_assert_fail("message %" PRIu64 " is repeated, or out of order", news.number);
    for (; round->expected < news.number; round->expected++) {
        if (*fate_of(round->expected) == OWED || round->expected >= round->first)
            cr_assert_fail("message %" PRIu64 " is lost", round->expected);
        *fate_of(round->expected) = MISSING;
    }
    round->expected++;
    /* What a stream has shown has an offset, and must keep it. */
    if (type == QUEUE_STREAM)
        *fate_of(news.number) = OWED;
    if (round->acks_left == 0)
        return;
    round->acks_left--;
    peer_ack(&round->peer, news.tag);
    if (type != QUEUE_STREAM)
        *fate_of(news.number) = ACKED;
}

static void take_news(struct round *round)
{
    struct news news = peer_next(&round->peer);
    (news.is_confirm ? take_confirm : take_delivery)(round, news);
}

static void begin_round(struct round *round, uint64_t acks)
{
    *round = (struct round){.first = fates.count, .acks_left = acks};
    program_start(&program);
    peer_open(&round->peer, &program);
    if (round->first == 0)
        peer_declare(&round->peer, QUEUE, type);
    peer_consume(&round->peer, QUEUE, type, PREFETCH);
}

struct extra_name {
    char text[24];
};

static struct extra_name extra_name(unsigned number)
{
    struct extra_name name;
    snprintf(name.text, sizeof name.text, "extra-%u", number);
    return name;
}

/* The consumer takes less than is published, so a backlog grows over several segments. */
static void load_and_kill(void)
{
    uint64_t confirms = 1 + seeded_below(&chance, seeded_one_in(&chance, 4) ? 10 : CONFIRMS_MAX);
    uint64_t window = 1 + seeded_below(&chance, seeded_one_in(&chance, 4) ? 10 : WINDOW_MAX);
    struct round round;
    struct peer declarer;
    begin_round(&round, seeded_below(&chance, confirms));
    peer_open(&declarer, &program);
    for (;; take_news(&round)) {
        while (fates.count - round.first - round.confirmed < window)
            publish(&round);
        if (round.confirmed >= confirms)
            break;
    }
    if (seeded_one_in(&chance, 3))
        peer_declare(&declarer, extra_name(declared++).text, type);
    program_kill(&program);
    peer_drop(&round.peer);
    peer_drop(&declarer);
}

/* A last message marks the end, so that nothing has to be waited for in vain. */
static void check_all_is_back(void)
{
    struct round round;
    begin_round(&round, UINT64_MAX);
    publish(&round);
    while (round.expected < fates.count)
        take_news(&round);
    peer_drop(&round.peer);

    for (unsigned i = 0; i < declared; i++) {
        struct peer peer;
        peer_open(&peer, &program);
        peer_require_queue(&peer, extra_name(i).text);
        peer_round_trip(&peer, extra_name(i).text, type);
        peer_drop(&peer);
    }
}

static void run_campaign(enum queue_type of_type)
{
    type = of_type;
    chance.state += (uint64_t)type << 32;
    for (uint64_t kills = campaign_setting("LEVERET_KILLS", KILLS); kills > 0; kills--)
        load_and_kill();
    check_all_is_back();
}

Test(kill, a_classic_queue_loses_nothing)
{
    run_campaign(QUEUE_CLASSIC);
}

Test(kill, a_quorum_queue_loses_nothing)
{
    run_campaign(QUEUE_QUORUM);
}

Test(kill, a_stream_loses_nothing)
{
    run_campaign(QUEUE_STREAM);
}

Test(kill, the_first_declaration_of_an_idle_broker_survives)
{
    struct peer peer;
    for (unsigned i = 0; i <= QUEUE_TYPE_COUNT; i++) {
        program_start(&program);
        peer_open(&peer, &program);
        if (i > 0)
            peer_require_queue(&peer, extra_name(i - 1).text);
        peer_declare(&peer, extra_name(i).text, (enum queue_type)(i % QUEUE_TYPE_COUNT));
        program_kill(&program);
        peer_drop(&peer);
    }
}
