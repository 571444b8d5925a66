#include "storage/workload.h"

#include "support/publish_batches.h"

enum {
    ROUNDS = 8,
    SMALL = 200,
    LARGE = 30 * 1024, /* It goes straight to a segment. */
    HUGE = 220 * 1024, /* Five fill a segment that is large enough to be rewritten. */
};

void workload_init(struct workload *workload, uint64_t seed)
{
    *workload = (struct workload){.random = {seed}};
    node_init(&workload->node, seeded_next(&workload->random));
    workload->node.limits.journal_size = 64 * KIB << (seed - 1) % 3;
}

static size_t roll(struct workload *workload, size_t limit)
{
    return seeded_below(&workload->random, limit);
}

static struct queue *queue_of(struct workload *workload, enum subject subject)
{
    workload->node.segment_size = subject == STUCK ? MIB : 48 * KIB;
    return node_queue(&workload->node, subject_names[subject]);
}

static void mark(struct promise *promise, struct range numbers, enum existence existence)
{
    for (uint64_t number = numbers.first; number < numbers.end; number++)
        if (promise->messages[number] != ABSENT)
            promise->messages[number] = (uint8_t)existence;
}

/* Runs until the condition holds, or with NULL until nothing is left to do. A confirm counts before the disk's next
 * step. */
static void run_until(struct workload *workload, const bool *condition)
{
    struct node *node = &workload->node;
    do {
        loop_run(&node->loop);
        for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++) {
            size_t *confirmed = &workload->confirmed[subject], first = workload->first_sent[subject];
            for (; *confirmed < workload->senders[subject].confirmed; ++*confirmed)
                workload->promises.subjects[subject].messages[first + *confirmed] = PRESENT;
        }
    } while (!(condition && *condition) && (sim_disk_step(node->disk) || loop_idle_time(&node->loop) == 0));
    cr_assert(!condition || *condition, "a request never completes");
}

static void finish(struct workload *workload, struct call *call, bool started)
{
    cr_assert(started, "%s", call->request.err.text);
    run_until(workload, &call->done);
    cr_assert_not(request_failed(&call->request), "%s", call->request.err.text);
}

/* ---- Publishing ---- */

static void publish(struct workload *workload, enum subject subject, uint32_t size)
{
    struct promise *promise = &workload->promises.subjects[subject];
    if (promise->queue != PRESENT)
        return;
    if (!workload->senders[subject].tracker) {
        test_sender_open(&workload->senders[subject], &workload->node);
        workload->first_sent[subject] = promise->published;
    }
    cr_assert_lt(promise->published, MESSAGES_MAX);
    size_t number = promise->published++;
    promise->messages[number] = UNSURE;
    struct numbered numbered = {
        .number = number, .size = size, .key = subject == COMPACTED ? 1 + number % KEY_COUNT : 0};
    test_sender_publish(&workload->senders[subject], queue_of(workload, subject), numbered);
}

static void await_confirms(struct workload *workload)
{
    run_until(workload, NULL);
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++) {
        struct test_sender *sender = &workload->senders[subject];
        if (!sender->tracker)
            continue;
        cr_assert_eq(workload->first_sent[subject] + sender->confirmed, workload->promises.subjects[subject].published);
        test_sender_close(sender);
        *sender = (struct test_sender){0};
        workload->confirmed[subject] = 0;
    }
}

void workload_publish_one(struct workload *workload, enum subject subject, uint32_t size)
{
    publish(workload, subject, size);
    await_confirms(workload);
}

/* Some are still on their way to the disk when the next arrive. */
static void publish_mix(struct workload *workload)
{
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++) {
        for (size_t count = subject == STUCK ? 0 : 1 + roll(workload, 4); count > 0; count--)
            publish(workload, subject, roll(workload, 4) ? SMALL + roll(workload, 5000) : LARGE);
        for (size_t steps = roll(workload, 3); steps > 0; steps--) {
            run_until(workload, &(bool){true});
            sim_disk_step(workload->node.disk);
        }
    }
    await_confirms(workload);
}

/* ---- Removing ---- */

struct tokens {
    struct task wake;
    bool answered;
};

static void note_answer(struct task *task)
{
    CONTAINER_OF(task, struct tokens, wake)->answered = true;
}

/* All but the first `spared` that are there, and the last. */
static void acknowledge(struct workload *workload, enum subject subject, size_t spared)
{
    struct sink sink;
    sink_open(&sink, &workload->node, subject_names[subject], UINT16_MAX);
    if (sink.received.count > spared + 1) {
        size_t count = sink.received.count - spared - 1;
        struct range numbers = {sink_at(&sink, spared)->number, sink_at(&sink, spared + count)->number};
        struct tokens tokens = {.wake.run = note_answer};
        struct confirm_tracker *tracker = confirm_tracker_create(&workload->node.loop, &tokens.wake);
        struct settlement settlement = {.first_id = spared, .count = count, .token = confirm_tracker_begin(tracker)};
        mark(&workload->promises.subjects[subject], numbers, UNSURE);
        queue_settle(&sink.consumer, &settlement);
        confirm_token_answer(settlement.token, 1, true);
        run_until(workload, &tokens.answered);
        mark(&workload->promises.subjects[subject], numbers, ABSENT);
        confirm_tracker_abandon(tracker);
        sink_settle(&sink, (struct range){0, spared}, OUTCOME_RELEASE);
        sink_settle(&sink, (struct range){spared + count, spared + count + 1}, OUTCOME_RELEASE);
    }
    sink_close(&sink);
}

static void purge(struct workload *workload, enum subject subject)
{
    struct promise *promise = &workload->promises.subjects[subject];
    struct call call;
    mark(promise, (struct range){0, promise->published}, UNSURE);
    finish(workload, &call,
           broker_purge_queue(&workload->node.guest, bytes_of(subject_names[subject]), call_begin(&call)));
    mark(promise, (struct range){0, promise->published}, ABSENT);
}

static void compact(struct workload *workload)
{
    struct query query;
    batches_ask(&query, queue_of(workload, COMPACTED), QUERY_COMPACT, "");
    for (unsigned waited = 0; !batches_is_answered(&query) && waited < QUIET_TIME; waited++)
        node_pass_time(&workload->node, 1);
    batches_take_answer(&query);
    const char *fault = promises_check_all(&workload->promises, &workload->node);
    cr_assert_null(fault, "%s", fault);
}

/* ---- The topology ---- */

static void declare(struct workload *workload, enum subject subject)
{
    static const enum queue_type types[] = {QUEUE_CLASSIC, QUEUE_QUORUM, QUEUE_STREAM, QUEUE_STREAM, QUEUE_CLASSIC};
    struct table_entry sized = ENTRY("x-stream-max-segment-size-bytes", field_long(40 * KIB));
    struct bytes arguments = subject == STREAM ? TABLE(sized)
                             : subject == COMPACTED
                                 ? TABLE(sized, ENTRY("x-stream-compaction-header", field_string("key")))
                                 : NO_TABLE;
    struct queue_spec spec =
        queue_spec_of(subject_names[subject], types[subject == FLEETING ? roll(workload, 2) : subject], arguments);
    struct promise *promise = &workload->promises.subjects[subject];
    struct call call;
    struct name name;
    *promise = (struct promise){.queue = UNSURE};
    finish(workload, &call, broker_declare_queue(&workload->node.guest, spec, &name, call_begin(&call)));
    promise->queue = PRESENT;
}

static void delete_queue(struct workload *workload, enum subject subject)
{
    struct call call;
    workload->promises.subjects[subject].queue = UNSURE;
    finish(workload, &call,
           broker_delete_queue(&workload->node.guest, bytes_of(subject_names[subject]), (struct delete_conditions){0},
                               call_begin(&call)));
    workload->promises.subjects[subject].queue = ABSENT;
}

static void toggle_exchange(struct workload *workload)
{
    struct client *guest = &workload->node.guest;
    struct exchange_spec spec = {.name = BYTES("exchange"), .durable = true, .arguments = NO_TABLE};
    bool existed = workload->promises.exchange == PRESENT;
    struct call call;
    workload->promises.exchange = UNSURE;
    finish(workload, &call,
           existed ? broker_delete_exchange(guest, spec.name, false, call_begin(&call))
                   : broker_declare_exchange(guest, spec, BYTES("topic"), call_begin(&call)));
    workload->promises.exchange = existed ? ABSENT : PRESENT;
}

/* ---- The whole ---- */

static void run_round(struct workload *workload, unsigned round)
{
    publish_mix(workload);
    workload_publish_one(workload, STUCK, round < 5 ? HUGE : LARGE);
    acknowledge(workload, round % 2 ? CLASSIC : QUORUM, roll(workload, 3));
    if (round == 2 || round == 3)
        purge(workload, round == 2 ? CLASSIC : QUORUM);
    if (round % 3 == 1)
        (workload->promises.subjects[FLEETING].queue == PRESENT ? delete_queue : declare)(workload, FLEETING);
    if (roll(workload, 2))
        toggle_exchange(workload);
    node_pass_time(&workload->node, round % 2 ? QUIET_TIME / 2 : 0);
}

void workload_run(struct workload *workload)
{
    struct node *node = &workload->node;
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++)
        declare(workload, subject);
    for (unsigned round = 0; round < ROUNDS; round++)
        run_round(workload, round);
    compact(workload);
    uint64_t copies = node->disk->counts.files_made[DISK_CLEANUP];
    acknowledge(workload, STUCK, 1);
    node_pass_time(node, QUIET_TIME);
    cr_assert(node->broker->host.compacted > 0, "compaction has removed nothing");
    cr_assert(node->disk->counts.files_made[DISK_CLEANUP] > copies, "no segment has been rewritten");
    do
        publish_mix(workload);
    while (node_checkpoints(node) < 2);
}
