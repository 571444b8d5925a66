#include "differential/sequence.h"

#include <string.h>

#include "support/table.h"

#define PICK(generator, ...)                                                                                           \
    ((const char *[]){__VA_ARGS__})[below(generator, COUNT_OF(((const char *[]){__VA_ARGS__})))]

enum { OPENING = 3 * QUEUES + 1, SPARE_FACTOR = 3 };

struct generator {
    uint64_t state;
    const char *prefix;
    struct operation *operations;
    int count;
    /* How each queue and exchange is usually declared. */
    struct operation queues[QUEUES], exchanges[EXCHANGES];
    struct operation last_binding;
    /* Messages may have the priorities that a quorum queue ranks high. Which of a burst it would send first is its own
     * choice, so nothing then reaches one in bursts: no transactions, and no dead letters. */
    bool ranking;
};

const char *queue_name(const char *prefix, int queue)
{
    return text_format("%sq%d", prefix, queue);
}

const char *exchange_name(const char *prefix, int exchange)
{
    return text_format("%sx%d", prefix, exchange);
}

/* A linear congruential generator, whose high bits are good enough here and the same everywhere. */
static int below(struct generator *g, size_t bound)
{
    g->state = g->state * 6364136223846793005U + 1442695040888963407U;
    return (int)((g->state >> 33) % bound);
}

static bool chance(struct generator *g, int percent)
{
    return below(g, 100) < percent;
}

static void add(struct operation *op, const char *key, amqp_field_value_t value)
{
    op->arguments = table_with(op->arguments, key, value);
}

static void add_dead_lettering(struct generator *g, struct operation *op)
{
    /* With priorities, a message that comes round to its own queue would race the next delivery. */
    bool may_loop = op->queue_type == CLASSIC && !table_find(op->arguments, "x-max-priority");
    int partner = (op->queue + TIER) % QUEUES;
    if (op->queue < TIER && chance(g, 40)) {
        add(op, "x-dead-letter-exchange", STRING(exchange_name(g->prefix, partner)));
    } else {
        add(op, "x-dead-letter-exchange", STRING(""));
        add(op, "x-dead-letter-routing-key",
            STRING(queue_name(g->prefix, may_loop && chance(g, 25) ? op->queue : partner)));
    }
}

static void add_limits(struct generator *g, struct operation *op)
{
    if (chance(g, 35))
        add(op, "x-max-length", INTEGER(below(g, 6)));
    if (chance(g, 20))
        add(op, "x-max-length-bytes", INTEGER(below(g, 40)));
    bool bounded = table_find(op->arguments, "x-max-length") || table_find(op->arguments, "x-max-length-bytes");
    /* Just when a quorum queue begins and ceases to refuse is inexact on RabbitMQ: quorum-refuses-all-alike. */
    const char *overflow = PICK(g, "drop-head", "reject-publish", "reject-publish-dlx");
    if (chance(g, 40) && (op->queue_type == CLASSIC || strcmp(overflow, "reject-publish") != 0))
        add(op, "x-overflow", STRING(overflow));
    /* -1 and a length limit do not go together: the brokers apply that limit at different points of a requeue. */
    if (op->queue_type == QUORUM && chance(g, 60))
        add(op, "x-delivery-limit", INTEGER(bounded ? below(g, 3) : below(g, 4) - 1));
    /* These two are the only times to live that do not depend on the clock. */
    if (chance(g, 12))
        add(op, "x-message-ttl", INTEGER(op->queue_type == CLASSIC && chance(g, 60) ? 0 : 3600000));
}

static struct operation new_queue(struct generator *g, int queue)
{
    struct operation op = {DECLARE_QUEUE, .queue = queue};
    int roll = below(g, 100);
    if (roll < 40 && (queue < TIER || !g->ranking))
        op.queue_type = QUORUM;
    else if (roll < 55 && queue < TIER)
        op.queue_type = STREAM;
    if (op.queue_type == STREAM)
        return op;
    op.transient = op.queue_type == CLASSIC && chance(g, 30);
    if (op.queue_type == CLASSIC && chance(g, 30))
        add(&op, "x-max-priority", INTEGER(1 + below(g, 5)));
    if (chance(g, queue < TIER ? 75 : g->ranking ? 0 : 60))
        add_dead_lettering(g, &op);
    if (queue < TIER)
        add_limits(g, &op);
    /* Together, these two can leave RabbitMQ with a consumer whose channel has closed: no-ghost-consumer. */
    if (chance(g, 12) && !table_find(op.arguments, "x-delivery-limit"))
        add(&op, "x-single-active-consumer", BOOLEAN(true));
    return op;
}

static struct operation new_exchange(struct generator *g, int exchange)
{
    struct operation op = {DECLARE_EXCHANGE, .queue = NO_QUEUE, .exchange = exchange_name(g->prefix, exchange),
                           .exchange_type = "fanout"};
    if (exchange >= TIER)
        return op;
    op.exchange_type = PICK(g, "direct", "fanout", "topic", "headers");
    op.transient = chance(g, 50);
    op.auto_delete = chance(g, 10);
    if (chance(g, 25))
        add(&op, "alternate-exchange", STRING(exchange_name(g->prefix, below(g, TIER))));
    return op;
}

static const char *front_exchange(struct generator *g)
{
    return exchange_name(g->prefix, below(g, TIER));
}

static const char *routing_key(struct generator *g)
{
    return PICK(g, "a", "a", "b", "a.b", "");
}

static void fill_binding(struct generator *g, struct operation *op)
{
    if (op->queue >= TIER) {
        op->exchange = exchange_name(g->prefix, op->queue);
        return;
    }
    op->exchange = front_exchange(g);
    op->key = chance(g, 70) ? routing_key(g) : PICK(g, "#", "*", "a.*", "#.b");
    if (chance(g, 30)) {
        add(op, "x-match", STRING(PICK(g, "all", "any")));
        add(op, "colour", STRING(PICK(g, "red", "blue")));
    }
}

static void fill_properties(struct generator *g, amqp_basic_properties_t *properties)
{
    *properties = properties_sample();
    properties->_flags &= ~(amqp_flags_t)(AMQP_BASIC_USER_ID_FLAG | AMQP_BASIC_PRIORITY_FLAG);
    properties->_flags &= chance(g, 25) ? (amqp_flags_t)below(g, 1 << 16) : 0;
    /* Always there, as RabbitMQ's streams add a missing one: stream-keeps-properties. */
    properties->_flags |= AMQP_BASIC_DELIVERY_MODE_FLAG;
    properties->delivery_mode = chance(g, 60) ? AMQP_DELIVERY_PERSISTENT : AMQP_DELIVERY_NONPERSISTENT;
    if (chance(g, 50)) {
        properties->_flags |= AMQP_BASIC_PRIORITY_FLAG;
        properties->priority = (uint8_t)below(g, g->ranking ? 8 : 5);
    }
}

static void fill_publish(struct generator *g, struct operation *op)
{
    bool by_name = chance(g, 60);
    op->queue = NO_QUEUE;
    op->exchange = by_name ? "" : front_exchange(g);
    op->key = by_name ? queue_name(g->prefix, below(g, TIER)) : routing_key(g);
    op->body = text_format("m%d%s", g->count, text_repeat('.', (size_t)below(g, 8)));
    op->mandatory = chance(g, 30);
    fill_properties(g, &op->properties);
    if (chance(g, 30))
        add(op, "colour", STRING(PICK(g, "red", "blue")));
    for (const char **header = text_words("CC BCC"); *header; header++) {
        if (chance(g, 8)) {
            const char *key = by_name ? queue_name(g->prefix, below(g, TIER)) : routing_key(g);
            add(op, *header, ARRAY(STRING(key)));
        }
    }
    if (table_find(op->arguments, "BCC"))
        op->body = text_format("%s%c", op->body, BCC_MARK);
}

static void fill_consume(struct generator *g, struct operation *op)
{
    op->consumer = text_format("c%d", g->count);
    op->no_ack = chance(g, 12);
    op->exclusive = chance(g, 4);
    if (g->queues[op->queue].queue_type == STREAM) {
        int roll = below(g, 3);
        add(op, "x-stream-offset", roll == 0 ? INTEGER(below(g, 4)) : STRING(roll == 1 ? "first" : "next"));
    } else if (chance(g, 60)) {
        add(op, "x-priority", INTEGER(below(g, 5) - 2));
    }
}

static void fill_settlement(struct generator *g, struct operation *op)
{
    op->queue = NO_QUEUE;
    op->number = (unsigned)below(g, 4);
    op->multiple = op->kind != REJECT && chance(g, 25);
    op->requeue = op->kind != ACK && chance(g, 50);
    op->wrong_tag = chance(g, 2);
}

static enum operation_kind pick_kind(struct generator *g)
{
    /* Settlements and commits weigh much because they seldom apply. */
    static const int weights[] = {
        [DECLARE_QUEUE] = 6,
        [DELETE_QUEUE] = 1,
        [PURGE] = 2,
        [DECLARE_EXCHANGE] = 3,
        [DELETE_EXCHANGE] = 1,
        [BIND_QUEUE] = 6,
        [UNBIND_QUEUE] = 2,
        [BIND_EXCHANGE] = 1,
        [PUBLISH_MESSAGE] = 75,
        [GET] = 28,
        [CONSUME] = 10,
        [CANCEL] = 9,
        [ACK] = 25,
        [NACK] = 45,
        [REJECT] = 35,
        [RECOVER] = 2,
        [QOS] = 2,
        [CLOSE_CHANNEL] = 2,
        [SELECT_CONFIRMS] = 3,
        [SELECT_TX] = 1,
        [COMMIT] = 40,
        [ROLLBACK] = 10,
    };
    size_t total = 0;
    for (size_t kind = 0; kind < COUNT_OF(weights); kind++)
        total += (size_t)weights[kind];
    enum operation_kind kind = 0;
    for (int roll = below(g, total); roll >= weights[kind]; kind++)
        roll -= weights[kind];
    return kind;
}

static void fill(struct generator *g, struct operation *op)
{
    switch (op->kind) {
    case DECLARE_QUEUE:
        *op = chance(g, 85) ? g->queues[op->queue] : new_queue(g, op->queue);
        break;
    case DECLARE_EXCHANGE:
        *op = chance(g, 85) ? g->exchanges[op->queue] : new_exchange(g, op->queue);
        break;
    case DELETE_QUEUE:
        op->if_unused = chance(g, 25);
        op->if_empty = chance(g, 25);
        break;
    case DELETE_EXCHANGE:
        op->exchange = exchange_name(g->prefix, op->queue);
        op->queue = NO_QUEUE;
        op->if_unused = chance(g, 50);
        break;
    case BIND_QUEUE:
        fill_binding(g, op);
        g->last_binding = *op;
        break;
    case UNBIND_QUEUE:
        *op = g->last_binding;
        op->kind = UNBIND_QUEUE;
        break;
    case BIND_EXCHANGE:
        op->queue = NO_QUEUE;
        fill_binding(g, op);
        op->destination = front_exchange(g);
        break;
    case PUBLISH_MESSAGE:
        fill_publish(g, op);
        break;
    case GET:
        op->no_ack = chance(g, 15);
        break;
    case ACK:
    case NACK:
    case REJECT:
        fill_settlement(g, op);
        break;
    case CANCEL:
    case QOS:
        op->number = (unsigned)below(g, 4);
        op->queue = NO_QUEUE;
        break;
    case PURGE:
        break;
    default:
        op->queue = NO_QUEUE;
    }
}

static void emit(struct generator *g, struct operation op)
{
    g->operations[g->count++] = op;
}

static void emit_kind(struct generator *g, enum operation_kind kind, int channel, int queue)
{
    struct operation op = {kind, .queue = queue};
    fill(g, &op);
    op.channel = channel;
    emit(g, op);
}

static void emit_opening(struct generator *g)
{
    for (int i = 0; i < QUEUES; i++) {
        g->queues[i] = new_queue(g, i);
        g->exchanges[i] = new_exchange(g, i);
        emit(g, g->queues[i]);
        emit(g, g->exchanges[i]);
    }
    for (int i = 0; i < QUEUES; i++)
        emit_kind(g, BIND_QUEUE, 0, i);
    emit_kind(g, SELECT_CONFIRMS, 0, NO_QUEUE);
}

static void emit_consume(struct generator *g, int channel, int queue)
{
    struct operation consume = {CONSUME, channel, .queue = queue};
    fill_consume(g, &consume);
    /* RabbitMQ's quorum queues pace even a consumer without acks by its prefetch, and may overflow meanwhile. */
    if (consume.no_ack || chance(g, 85))
        emit(g, (struct operation){QOS, channel, NO_QUEUE,
                                   .number = consume.no_ack ? UINT16_MAX : 1 + (unsigned)below(g, 3)});
    emit(g, consume);
}

static void emit_random(struct generator *g)
{
    int channel = below(g, CHANNELS);
    int queue = below(g, TIER) + (channel == BACK_CHANNEL ? TIER : 0);
    enum operation_kind kind = pick_kind(g);
    if (kind == SELECT_TX && g->ranking)
        return;
    if (kind == CONSUME)
        emit_consume(g, channel, queue);
    else
        emit_kind(g, kind, channel, queue);
    /* Without this most of a sequence would be refusals to use a missing queue. */
    if (kind == DELETE_QUEUE && chance(g, 70))
        emit_kind(g, DECLARE_QUEUE, channel, queue);
}

static void emit_ending(struct generator *g)
{
    for (int channel = 0; channel < CHANNELS; channel++)
        emit_kind(g, CLOSE_CHANNEL, channel, NO_QUEUE);
    emit(g, (struct operation){QOS, .queue = NO_QUEUE, .number = UINT16_MAX});
    for (int queue = 0; queue < QUEUES; queue++) {
        struct operation op = {CONSUME, .queue = queue, .consumer = text_format("c%d", g->count), .no_ack = true};
        if (g->queues[queue].queue_type == STREAM)
            add(&op, "x-stream-offset", STRING("first"));
        emit(g, op);
    }
}

int sequence_ending(int length)
{
    return SPARE_FACTOR * length;
}

int sequence_count(int length)
{
    return sequence_ending(length) + CHANNELS + 1 + QUEUES;
}

struct sequence sequence_generate(uint64_t seed, int length, const char *prefix)
{
    struct generator g = {.state = seed * 0x9e3779b97f4a7c15U, .prefix = prefix};
    g.operations = scratch_alloc((size_t)(OPENING + sequence_count(length)) * sizeof *g.operations);

    g.ranking = chance(&g, 35);
    emit_opening(&g);
    while (g.count < sequence_ending(length))
        emit_random(&g);
    g.count = sequence_ending(length);
    emit_ending(&g);
    return (struct sequence){prefix, g.operations, g.count};
}
