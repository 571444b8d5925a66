#include "simulation/history.h"

#include <inttypes.h>

#include "core/message/table.h"
#include "support/numbered.h"

static const char *const subject_names[SUBJECT_COUNT] = {"queue", "stream"};

struct declared_queue *history_queue(struct host *host, enum subject subject)
{
    return host_is_ready(host) ? declared_queue_find(host->node.guest.vhost, bytes_of(subject_names[subject])) : NULL;
}

static void describe_members(struct buffer *out, const struct broker *broker, const struct members *members)
{
    for (size_t i = 0; i < members->count; i++)
        buffer_format(out, " %.5s.%u%s", node_name(broker, member_node(members->ids[i])),
                      (unsigned)(members->ids[i] & MEMBER_NUMBER_MASK), members_votes(members, i) ? "" : "-");
}

static void describe_replica(struct buffer *out, const struct broker *broker, const struct replica *replica)
{
    buffer_format(out, " term %" PRIu64 ", applied %" PRIu64 " of %" PRIu64 ", led by %s%s; members",
                  log_vote(replica->log).term, replica->applied.index, replica->proposed.index,
                  node_name(broker, replica_leader(replica)), replica->serving ? ", serving" : "");
    describe_members(out, broker, replica_members(replica));
}

static void describe_host(struct buffer *out, struct host *host)
{
    const struct broker *broker = host->node.broker;
    buffer_format(out, "\n%s%s: topology", host->name, host_is_ready(host) ? "" : " (not ready)");
    describe_replica(out, broker, &broker->topology->replica);
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++) {
        const struct declared_queue *queue = history_queue(host, subject);
        if (!queue)
            continue;
        struct placement placement = placement_of(queue);
        buffer_format(out, "\n  %s at %s, %ssettled on", subject_names[subject], node_name(broker, queue->leader),
                      placement.settled ? "" : "not ");
        describe_members(out, broker, &placement.members);
        if (queue->local && queue->local->replica)
            describe_replica(out, broker, queue->local->replica);
    }
}

void history_fail(struct history *history, const char *fault)
{
    struct buffer state = {0};
    for (unsigned i = 0; i < history->world.host_count; i++)
        if (host_is_up(&history->world.hosts[i]))
            describe_host(&state, &history->world.hosts[i]);
    cr_assert_fail("seed %" PRIu64 " at %" PRIu64 " ms: %s%.*s", history->seed, history->world.now, fault,
                   BYTES_ARGS(buffer_bytes(&state)));
}

/* ---- What Raft promises ---- */

static void observe_replica(struct history *history, const struct host *host, const struct replica *replica,
                            uint64_t log_id)
{
    uint64_t key = log_id << 40, mark = replica->applied.term << 32 | replica->applied.offset;
    uint64_t before = delivery_checker_exchange(&history->terms, key + replica->applied.index, mark);
    HISTORY_CHECK(history, before == 0 || before == mark, "entry %" PRIu64 " of log %" PRIu64 " committed in two forms",
                  replica->applied.index, log_id);
    if (!replica->serving || !log_hard_state_is_durable(replica->log) || log_vote(replica->log).term == 0)
        return;
    before = delivery_checker_exchange(&history->leaders, key + log_vote(replica->log).term, host->number + 1);
    HISTORY_CHECK(history, before == 0 || before == host->number + 1, "log %" PRIu64 " has two leaders in one term",
                  log_id);
}

static void observe(struct world *world, struct host *host)
{
    struct history *history = CONTAINER_OF(world, struct history, world);
    struct broker *broker = host->node.broker;
    observe_replica(history, host, &broker->topology->replica, TOPOLOGY_LOG_ID);
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++) {
        const struct declared_queue *queue = history_queue(host, subject);
        HISTORY_CHECK(history, !queue || !queue->local || queue->local->replica, "%s has a damaged log", host->name);
        if (queue && queue->local)
            observe_replica(history, host, queue->local->replica, queue->identity.id);
    }
}

/* ---- Publishing ---- */

static void take_confirms(struct task *task)
{
    struct writer *writer = CONTAINER_OF(task, struct writer, outcomes);
    bool accepted;
    for (uint64_t count; (count = take_confirm_run(writer->tracker, &writer->answered, &accepted));) {
        uint64_t end = (writer->id << 32) + writer->answered + 1;
        HISTORY_CHECK(writer->history, accepted, "a publish was refused");
        ranges_add(&writer->history->checker.confirmed[writer->subject], (struct range){end - count, end});
    }
}

void history_publish(struct history *history, struct host *host, enum subject subject, unsigned count, uint32_t size)
{
    struct writer *writer = &history->writers[host->number][subject];
    struct declared_queue *queue = history_queue(host, subject);
    if (queue && !writer->tracker) {
        *writer = (struct writer){history, subject, .outcomes.run = take_confirms, .id = ++history->last_writer_id};
        writer->tracker = confirm_tracker_create(&host->node.loop, &writer->outcomes);
    }
    for (unsigned i = 0; queue && i < count; i++) {
        uint64_t number = (writer->id << 32) + ++writer->published;
        struct message *message = numbered_create((struct numbered){.number = number, .size = size});
        struct confirm_token token = confirm_tracker_begin(writer->tracker);
        delivery_checker_note(&history->checker.published[subject], number);
        queue_publish(queue->handle, message, token);
        confirm_token_answer(token, 1, true);
        message_release(message);
    }
}

bool history_is_answered(const struct history *history)
{
    for (size_t i = 0; i < HOSTS_MAX * SUBJECT_COUNT; i++) {
        const struct writer *writer = &history->writers[i / SUBJECT_COUNT][i % SUBJECT_COUNT];
        if (writer->tracker && writer->answered < writer->published)
            return false;
    }
    return true;
}

/* ---- Consuming ---- */

static uint64_t queue_term(struct host *host)
{
    const struct declared_queue *queue = host_is_up(host) ? history_queue(host, SUBJECT_QUEUE) : NULL;
    return queue && queue->local ? log_vote(queue->local->replica->log).term : 0;
}

/* A pause can fall between a leader's choice of a message and its delivery, so nothing can keep one that was deposed
 * meanwhile from repeating what its successor has settled. */
static bool is_late_echo(struct taker *taker, uint64_t number)
{
    struct history *history = taker->history;
    struct host *hosts = history->world.hosts, *host = &hosts[(taker - history->takers[0]) / SUBJECT_COUNT];
    const struct queue *local = history_queue(host, SUBJECT_QUEUE)->local;
    bool deposed = false;
    for (unsigned i = 0; local && local->replica->serving && i < history->world.host_count; i++)
        deposed = deposed || queue_term(&hosts[i]) > queue_term(host);
    return deposed && ranges_next_absent(&history->checker.settled_for_good, number) != number;
}

static void deliver(struct consumer *consumer, const struct delivery *delivery)
{
    struct taker *taker = CONTAINER_OF(consumer, struct taker, consumer);
    struct history *history = taker->history;
    struct numbered numbered;
    HISTORY_CHECK(history, numbered_read(delivery->message, &numbered), "a message is damaged");
    const char *fault =
        taker->subject == SUBJECT_STREAM
            ? delivery_checker_stream_delivery(&history->checker, &taker->consumer_view, numbered.number,
                                               numbered_header(delivery->message, "x-stream-offset"))
        : is_late_echo(taker, numbered.number)
            ? NULL
            : delivery_checker_queue_delivery(&history->checker, &taker->consumer_view, numbered.number,
                                              delivery->redelivered);
    HISTORY_CHECK(history, !fault, "%s", fault);
    RING_PUSH(&taker->held, struct sorted_pair) = (struct sorted_pair){delivery->id, numbered.number};
}

static bool has_room(struct consumer *consumer)
{
    return true;
}

static void dropped(struct consumer *consumer, const struct error *cause)
{
    HISTORY_CHECK(CONTAINER_OF(consumer, struct taker, consumer)->history, false, "a consumer was dropped: %s",
                  cause ? cause->text : "no cause");
}

static void take_commits(struct task *task)
{
    struct taker *taker = CONTAINER_OF(task, struct taker, outcomes);
    uint64_t last;
    bool accepted;
    for (uint64_t count; (count = take_confirm_run(taker->tracker, &last, &accepted));)
        for (; count > 0; count--, ring_pop(&taker->committing))
            if (accepted)
                delivery_checker_note(&taker->history->checker.settled_for_good,
                                      RING_AT(&taker->committing, uint64_t, 0));
}

void history_attach(struct history *history, struct host *host, enum subject subject, uint16_t prefetch)
{
    static const struct consumer_ops ops = {.has_room = has_room, .deliver = deliver, .dropped = dropped};
    struct taker *taker = &history->takers[host->number][subject];
    struct declared_queue *queue = history_queue(host, subject);
    if (!queue || taker->consumer.queue)
        return;
    *taker = (struct taker){
        .consumer = {.ops = &ops, .options.prefetch = prefetch},
        .history = history,
        .subject = subject,
        .held = RING_OF(struct sorted_pair),
        .outcomes.run = take_commits,
        .committing = RING_OF(uint64_t),
    };
    taker->tracker = confirm_tracker_create(&host->node.loop, &taker->outcomes);
    struct buffer arguments = {0};
    struct error err;
    if (subject == SUBJECT_STREAM)
        table_add_string(&arguments, BYTES("x-stream-offset"), BYTES("first"));
    HISTORY_CHECK(history, queue_attach(queue->handle, &taker->consumer, buffer_bytes(&arguments), &err), "%s",
                  err.text);
    queue_resume(&taker->consumer);
    buffer_free(&arguments);
}

void history_detach(struct history *history, struct host *host, enum subject subject)
{
    struct taker *taker = &history->takers[host->number][subject];
    if (!taker->consumer.queue)
        return;
    history->checker.has_released |= subject == SUBJECT_QUEUE;
    queue_detach(&taker->consumer);
    confirm_tracker_abandon(taker->tracker);
    ring_free(&taker->held);
    ring_free(&taker->committing);
    sorted_map_free(&taker->consumer_view.last_by_writer);
}

void history_settle(struct history *history, struct host *host, enum subject subject, size_t count,
                    enum outcome outcome, bool durably)
{
    struct taker *taker = &history->takers[host->number][subject];
    durably = durably && outcome == OUTCOME_ACK && subject == SUBJECT_QUEUE;
    for (const struct sorted_pair *held; count > 0 && taker->consumer.queue && (held = ring_first(&taker->held));
         count--) {
        struct settlement settlement = {held->key, 1, outcome,
                                        .token = confirm_tracker_begin(durably ? taker->tracker : NULL)};
        if (durably)
            RING_PUSH(&taker->committing, uint64_t) = held->value;
        ring_pop(&taker->held);
        queue_settle(&taker->consumer, &settlement);
        confirm_token_answer(settlement.token, 1, true);
    }
}

/* ---- The whole ---- */

/* What the clients do as they go never leaves the host. */
void history_crash(struct history *history, struct host *host, enum sim_crash kind)
{
    bool had_released = history->checker.has_released;
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++) {
        struct writer *writer = &history->writers[host->number][subject];
        if (writer->tracker)
            confirm_tracker_abandon(writer->tracker);
        writer->tracker = NULL;
        history_detach(history, host, subject);
    }
    history->checker.has_released = had_released;
    host_crash(host, kind);
}

static bool acknowledge_and_compare(struct history *history, struct host *host, enum subject subject)
{
    history_settle(history, host, subject, SIZE_MAX, OUTCOME_ACK, false);
    return delivery_checker_has_all(&history->checker, subject) &&
           (subject == SUBJECT_QUEUE || history->takers[host->number][subject].consumer_view.next_offset ==
                                            sorted_map_count(&history->checker.stream));
}

void history_verify(struct history *history, struct host *host)
{
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++) {
        for (unsigned i = 0; i < history->world.host_count; i++)
            history_detach(history, &history->world.hosts[i], subject);
        history_attach(history, host, subject, 1000);
        HISTORY_AWAIT(history, 30000, acknowledge_and_compare(history, host, subject));
    }
}

static void declare(struct history *history, enum subject subject)
{
    struct buffer arguments = {0};
    if (subject == SUBJECT_QUEUE)
        table_add_u64(&arguments, BYTES("x-delivery-limit"), FIELD_INT64, UINT32_MAX);
    struct queue_spec spec = queue_spec_of(
        subject_names[subject], subject == SUBJECT_QUEUE ? QUEUE_QUORUM : QUEUE_STREAM, buffer_bytes(&arguments));
    buffer_free(&arguments);
    struct call call;
    struct name name;
    cr_assert(broker_declare_queue(&history->world.hosts[0].node.guest, spec, &name, call_begin(&call)));
    HISTORY_AWAIT(history, 1000, call.done);
    HISTORY_CHECK(history, !request_failed(&call.request), "%s", call.request.err.text);
}

void history_open(struct history *history, uint64_t seed, unsigned host_count, unsigned founders)
{
    *history = (struct history){.seed = seed};
    world_init(&history->world, seed, host_count, founders);
    history->world.observe = observe;
    for (unsigned i = 0; i < founders; i++)
        host_start(&history->world.hosts[i]);
    for (unsigned i = 0; i < founders; i++)
        HISTORY_AWAIT(history, 2000, host_is_ready(&history->world.hosts[i]));
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++)
        declare(history, subject);
}

void history_close(struct history *history)
{
    for (unsigned i = 0; i < history->world.host_count; i++)
        if (host_is_up(&history->world.hosts[i]))
            history_crash(history, &history->world.hosts[i], SIM_KILL);
    world_free(&history->world);
    delivery_checker_free(&history->checker);
    sorted_map_free(&history->leaders);
    sorted_map_free(&history->terms);
}
