#include "protocols/stream/subscription.h"

#include "broker/routing/activity.h"
#include "core/message/table.h"

/* What one subscription sends, or passes over, before the other sockets get a turn. */
enum { SLICE_SIZE = 2 * 1024 * 1024, CHUNK_COST = 4096, CONVERTED_BYTE_COST = 8 };

/* ---- Delivering ---- */

static void send_chunk(struct subscription *subscription, const struct tapped_chunk *chunk)
{
    struct session *session = subscription->slot.session;
    struct buffer *out = session_output(session);
    size_t frame = wire_begin(out, KEY_DELIVER, session->deliver_version);
    buffer_add_u8(out, subscription->slot.id);
    if (session->deliver_version > 1)
        buffer_add_u64(out, tap_committed_chunk(&subscription->tap));
    put_u32(out->data + frame - sizeof(uint32_t), (uint32_t)(out->size - frame + chunk->wire.size));
    link_add_stored(session->link, chunk->wire, chunk->file, chunk->position);

    subscription->credit--;
    subscription->consumed += chunk->count;
    activity_count(&session->client, &session->meter, COUNT_DELIVER_NO_ACK, chunk->count);
    activity_count_on_queue(subscription->slot.watch.queue->handle, COUNT_DELIVER_NO_ACK, chunk->count);
}

/* Returns false if the stream can no longer be read here. */
static bool send_slice(struct subscription *subscription)
{
    struct session *session = subscription->slot.session;
    if (subscription->placing.pending)
        return true;
    for (size_t cost = 0; subscription->credit > 0 && subscription_is_active(subscription);) {
        if (link_congested(session->link) || cost >= SLICE_SIZE) {
            list_add(link_congested(session->link) ? &session->starved : &session->loop->next_turn,
                     &subscription->run.link);
            break;
        }
        struct tapped_chunk chunk;
        enum log_read result = tap_next(&subscription->tap, &chunk);
        if (result != LOG_READ_FOUND)
            return result != LOG_READ_DAMAGED;
        if (chunk.wire.size)
            send_chunk(subscription, &chunk);
        cost += CHUNK_COST + chunk.wire.size * (chunk.is_converted ? CONVERTED_BYTE_COST : 1);
    }
    return true;
}

static void run(struct task *task)
{
    struct subscription *subscription = CONTAINER_OF(task, struct subscription, run);
    bool is_readable =
        slot_is_usable(&subscription->slot) && tap_is_open(&subscription->tap) && send_slice(subscription);
    tap_rest(&subscription->tap);
    if (!is_readable)
        slot_break(&subscription->slot);
}

void serve_credit(struct session *session, struct scanner *in)
{
    uint8_t id = scan_u8(in);
    struct subscription *subscription = subscription_of(slots_find(&session->subscriptions, id));
    if (subscription) {
        subscription->credit += scan_u16(in);
        subscription_wake(subscription);
    }
    if (subscription && (!subscription->turn || subscription->turn->told))
        return;
    struct buffer *out = session_output(session);
    size_t frame = wire_begin(out, KEY_CREDIT | KEY_RESPONSE, 1);
    buffer_add_u16(out, subscription ? CODE_PRECONDITION_FAILED : CODE_NO_SUBSCRIPTION);
    buffer_add_u8(out, id);
    buffer_end_long(out, frame);
}

/* ---- Subscribing ---- */

static bool has_flag(struct bytes properties, struct bytes key)
{
    return bytes_equal(table_string(properties, key), BYTES("true"));
}

static void set_filter(struct filter *filter, struct bytes properties)
{
    struct bytes key;
    struct field field;
    for (struct scanner in = scanner_of(properties); table_next(&in, &key, &field);)
        if (bytes_start_with(key, BYTES("filter.")))
            filter_add(filter, field.value);
    filter->takes_unfiltered = has_flag(properties, BYTES("match-unfiltered"));
}

/* The fields of a Subscribe. */
struct wish {
    uint8_t id;
    struct bytes stream;
    struct stream_start start;
    uint16_t credit;
    struct bytes properties;
};

static struct subscription *create(struct session *session, struct declared_queue *stream, const struct wish *wish)
{
    struct subscription *subscription = xmalloc(sizeof *subscription);
    *subscription = (struct subscription){.slot = {.session = session, .id = wish->id},
                                          .properties = bytes_copy(wish->properties),
                                          .start = wish->start,
                                          .run.run = run,
                                          .credit = wish->credit};
    slots_add(&session->subscriptions, &subscription->slot, stream);
    tap_open(&subscription->tap, stream->local, &subscription->run);
    set_filter(&subscription->tap.filter, subscription->properties);
    return subscription;
}

static void accept_subscribe(struct session *session)
{
    session_reply(session, CODE_OK);
}

static void finish_joining(struct session *session)
{
    struct subscription *subscription = session->joining;
    const struct request *request = &session->query.request;
    if (request_failed(request)) {
        session_reply(session, session_refusal(session, &request->err));
        slots_remove(&session->subscriptions, &subscription->slot);
        return;
    }
    accept_subscribe(session);
    queue_resume(&subscription->turn->seat);
}

/* It is placed when its turn comes. */
static void join_group(struct session *session, struct subscription *subscription)
{
    struct request *request = &session->query.request;
    session->joining = subscription;
    if (turn_join(subscription, &request->err) && !queue_attach_is_final(&subscription->turn->seat)) {
        queue_await_attach(&subscription->turn->seat, request);
        session_await(session, finish_joining);
    } else {
        finish_joining(session);
    }
}

static bool check_wish(const struct wish *wish, const struct declared_queue *stream, struct error *err)
{
    if (table_string(wish->properties, BYTES("name")).size > UINT8_MAX)
        return error_set(err, REPLY_PRECONDITION_FAILED, "a consumer's name has at most %d bytes", UINT8_MAX);
    return (stream->local && stream->local->replica) ||
           error_set(err, REPLY_RESOURCE_ERROR, "this node has no sound member of %s", stream->identity.label);
}

static void subscribe(struct session *session, const struct wish *wish)
{
    struct error err;
    struct declared_queue *stream = broker_use_stream(&session->client, ACCESS_READ, wish->stream, &err);
    if (!stream || !check_wish(wish, stream, &err))
        session_reply(session, session_refusal(session, &err));
    else if (slots_find(&session->subscriptions, wish->id))
        session_reply(session, CODE_SUBSCRIPTION_EXISTS);
    else if (has_flag(wish->properties, BYTES("single-active-consumer")))
        join_group(session, create(session, stream, wish));
    else if (!subscription_start_lacks_leader(stream, wish->start) || !session_await_leader(session))
        subscription_place(create(session, stream, wish), wish->start, accept_subscribe);
}

void serve_subscribe(struct session *session, struct scanner *in)
{
    struct wish wish = {.id = scan_u8(in)};
    wish.stream = wire_scan_string(in);
    wish.start = wire_scan_start(in);
    wish.credit = scan_u16(in);
    wish.properties = wire_scan_map(in);
    subscribe(session, &wish);
    bytes_free(wish.properties);
}

void serve_unsubscribe(struct session *session, struct scanner *in)
{
    struct slot *slot = slots_find(&session->subscriptions, scan_u8(in));
    session_reply(session, slot ? CODE_OK : CODE_NO_SUBSCRIPTION);
    if (slot)
        slots_remove(&session->subscriptions, slot);
}

void subscription_destroy(struct slot *slot)
{
    struct subscription *subscription = subscription_of(slot);
    if (subscription->turn)
        turn_destroy(subscription->turn);
    tap_close(&subscription->tap);
    task_cancel(&subscription->run);
    bytes_free(subscription->properties);
    free(subscription);
}

void subscription_report(const struct slot *slot, struct subscription_report *report)
{
    const struct subscription *subscription = CONTAINER_OF(slot, struct subscription, slot);
    const struct tap *tap = &subscription->tap;
    uint64_t next = tap_is_open(tap) ? tap_offset(tap) : 0;
    *report = (struct subscription_report){
        .id = slot->id,
        .stream = slot->watch.queue,
        .properties = subscription->properties,
        .takes_turns = subscription->turn != NULL,
        .is_active = subscription_is_active(subscription),
        .credits = subscription->credit,
        .consumed = subscription->consumed,
        .offset = subscription->consumed && next ? next - 1 : next,
        .lag = tap_is_open(tap) && subscription_is_active(subscription) ? tap_lag(tap) : 0,
    };
}
