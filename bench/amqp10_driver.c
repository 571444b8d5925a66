/* AMQP 1.0: one session with one link. Queues are declared over AMQP 0-9-1, which brokers serve on the same port. */
#include <inttypes.h>

#include "core/base/percent.h"
#include "core/base/ranges.h"
#include "driver.h"
#include "protocols/amqp10/composite.h"
#include "transport.h"
#include "worker_stats.h"

enum { WINDOW = INT32_MAX, FRAME_MAX = 128 * 1024, UNLIMITED_CREDIT = 10000, TRANSFER_SIZE_MAX = 64 };

struct session {
    const struct options *options;
    struct transport transport;
    bool is_polling, is_broken;
    uint64_t heartbeat_ns;
    uint32_t frame_max, next_incoming_id, next_outgoing_id, window_end;
    struct buffer message; /* A delivery that takes several frames. */

    struct buffer head; /* The sections before the body. */
    struct buffer held; /* Bodies that wait for credit. */
    size_t body_sent;   /* Of the next body, if the window has closed in the middle of it. */
    uint64_t sent;      /* Messages, which are also the delivery ids. */
    uint32_t credit_end;
    struct ranges confirmed;

    uint32_t first_id, first_count;
    uint64_t delivered, claimed, acknowledged, granted;
    struct bytes bodies[BODIES_AT_ONCE];
    size_t body_count;
};

struct incoming_frame {
    struct composite performative;
    struct bytes payload;
};

static struct frame_writer begin_frame(struct session *session, enum composite_type type)
{
    return frame_writer_begin(&session->transport.out, 0, type);
}

/* The performative's type is TYPE_NONE if no whole frame is left. It passes over heartbeats and protocol headers. */
static bool take_frame(struct session *session, struct incoming_frame *frame, struct error *err)
{
    for (frame->performative.type = TYPE_NONE; frame->performative.type == TYPE_NONE;) {
        struct bytes in = transport_unread(&session->transport);
        if (in.size < AMQP10_FRAME_HEAD_SIZE)
            return true;
        bool is_header = bytes_start_with(in, BYTES("AMQP"));
        size_t size = is_header ? AMQP10_FRAME_HEAD_SIZE : load_u32(in.data),
               start = is_header ? size : 4U * in.data[4];
        if (start < AMQP10_FRAME_HEAD_SIZE || start > size || size > FRAME_MAX)
            return FAIL(err, "the broker sent a broken frame; does it speak AMQP 1.0?");
        if (in.size < size)
            return true;
        session->transport.taken += size;
        struct scanner body = scanner_of((struct bytes){in.data + start, size - start});
        if (body.rest.size && !composite_scan(&frame->performative, &body, err))
            return false;
        frame->payload = body.rest;
    }
    enum composite_type type = frame->performative.type;
    struct composite error;
    if (type < TYPE_DETACH || type > TYPE_CLOSE)
        return true;
    return composite_open(&error, &frame->performative, type == TYPE_DETACH ? 2 : 0, err) &&
           FAIL(err, "the broker sent %s: %.*s %.*s", composite_name(type), BYTES_ARGS(composite_bytes(&error, 0)),
                BYTES_ARGS(composite_bytes(&error, 1)));
}

static bool await_frame(struct session *session, enum composite_type type, struct incoming_frame *frame,
                        struct error *err)
{
    for (uint64_t deadline = clock_ns() + ANSWER_SECONDS * SECOND_NS; take_frame(session, frame, err);) {
        if (frame->performative.type == type)
            return true;
        if (clock_ns() > deadline)
            return FAIL(err, "the broker sent no %s within %d seconds", composite_name(type), ANSWER_SECONDS);
        if (frame->performative.type == TYPE_NONE && !transport_exchange(&session->transport, SECOND_NS, err))
            break;
    }
    return false;
}

/* ---- Opening and closing ---- */

static void acknowledge(struct session *session, uint64_t end)
{
    struct frame_writer frame = begin_frame(session, TYPE_DISPOSITION);
    write_flag(&frame.fields, true);
    write_uint(&frame.fields, session->first_id + (uint32_t)session->acknowledged);
    write_uint(&frame.fields, session->first_id + (uint32_t)(end - 1));
    write_flag(&frame.fields, true);
    struct list_writer accepted = composite_begin(write_value(&frame.fields), TYPE_ACCEPTED);
    list_writer_end(&accepted);
    frame_writer_end(&frame);
    session->acknowledged = end;
}

static void amqp10_close(struct session *session)
{
    struct incoming_frame answer;
    struct error ended;
    if (!session->is_broken) {
        if (!session->options->auto_ack && session->claimed > session->acknowledged)
            acknowledge(session, session->claimed);
        /* A close alone could overtake the session's last frames in RabbitMQ. */
        for (enum composite_type type = TYPE_END; type <= TYPE_CLOSE; type++) {
            struct frame_writer frame = begin_frame(session, type);
            frame_writer_end(&frame);
            await_frame(session, type, &answer, &ended);
        }
    }
    transport_close(&session->transport);
    buffer_free(&session->message);
    buffer_free(&session->head);
    buffer_free(&session->held);
    ranges_free(&session->confirmed);
    free(session);
}

static bool log_in(struct session *session, const struct target *target, struct error *err)
{
    struct incoming_frame answer;
    struct buffer response = {0};
    buffer_add(&session->transport.out, BYTES("AMQP\x03\x01\0\0"));
    struct frame_writer frame = begin_frame(session, TYPE_SASL_INIT);
    write_symbol(&frame.fields, "PLAIN");
    buffer_format(&response, "%c%s%c%s", 0, target->user, 0, target->password);
    amqp10_add_sized(write_value(&frame.fields), AMQP10_BINARY, buffer_bytes(&response));
    frame_writer_end(&frame);
    buffer_free(&response);
    return await_frame(session, TYPE_SASL_OUTCOME, &answer, err) &&
           (composite_number(&answer.performative, 0, 0) == 0 || FAIL(err, "the broker refused the login"));
}

static bool begin_session(struct session *session, const struct target *target, struct error *err)
{
    struct incoming_frame answer;
    char *hostname = xformat("vhost:%s", target->vhost);
    buffer_add(&session->transport.out, BYTES("AMQP\0\x01\0\0"));
    struct frame_writer frame = begin_frame(session, TYPE_OPEN);
    write_string(&frame.fields, BYTES("leveret-perf"));
    write_string(&frame.fields, bytes_of(hostname));
    write_uint(&frame.fields, FRAME_MAX);
    frame_writer_end(&frame);
    free(hostname);
    if (!await_frame(session, TYPE_OPEN, &answer, err))
        return false;
    session->frame_max = MAX(composite_uint(&answer.performative, OPEN_FRAME_MAX, FRAME_MAX), AMQP10_FRAME_MAX_LOWEST);
    frame = begin_frame(session, TYPE_BEGIN);
    write_nulls(&frame.fields, 1);
    write_uint(&frame.fields, 0);
    write_uint(&frame.fields, WINDOW);
    write_uint(&frame.fields, WINDOW);
    frame_writer_end(&frame);
    if (!await_frame(session, TYPE_BEGIN, &answer, err))
        return false;
    session->next_incoming_id = composite_uint(&answer.performative, BEGIN_NEXT_OUTGOING_ID, 0);
    return true;
}

static struct session *amqp10_open(const struct options *options, const struct target *target, struct error *err)
{
    struct session *session = xcalloc(1, sizeof *session);
    session->options = options;
    if (transport_open(&session->transport, target, options->ca_file, err) && log_in(session, target, err) &&
        begin_session(session, target, err))
        return session;
    session->is_broken = true;
    amqp10_close(session);
    return NULL;
}

/* ---- Attaching ---- */

static void add_segment(struct buffer *out, const char *name)
{
    buffer_add_u8(out, '/');
    buffer_commit(out, percent_encode(buffer_reserve(out, PERCENT_ESCAPE_SIZE * strlen(name)), bytes_of(name)));
}

static void write_offset(struct list_writer *source, const struct options *options)
{
    write_nulls(source, SOURCE_FILTER - 1);
    struct list_writer filters = list_writer_begin(write_value(source), AMQP10_MAP);
    write_symbol(&filters, "offset");
    buffer_add_u8(write_value(&filters), AMQP10_DESCRIBED);
    amqp10_add_sized(filters.out, AMQP10_SYMBOL, BYTES("rabbitmq:stream-offset-spec"));
    if (options->start == START_OFFSET)
        amqp10_add_u64(filters.out, AMQP10_ULONG, options->start_offset);
    else
        amqp10_add_sized(filters.out, AMQP10_STRING, bytes_of(options->offset));
    list_writer_end(&filters);
}

static void write_terminus(struct list_writer *attach, const struct options *options, const char *queue, bool is_source)
{
    struct buffer address = {0};
    bool is_exchange = !is_source && options->exchange[0];
    add_segment(&address, is_exchange ? "exchanges" : "queues");
    if (is_exchange)
        add_segment(&address, options->exchange);
    add_segment(&address, is_exchange && options->routing_key ? options->routing_key : queue);
    struct list_writer terminus = composite_begin(write_value(attach), is_source ? TYPE_SOURCE : TYPE_TARGET);
    write_string(&terminus, buffer_bytes(&address));
    if (is_source && options->is_stream)
        write_offset(&terminus, options);
    list_writer_end(&terminus);
    buffer_free(&address);
}

/* The detach of a refused link fails the first poll. */
static bool attach(struct session *session, const char *queue, bool is_receiver, struct incoming_frame *answer,
                   struct error *err)
{
    const struct options *options = session->options;
    struct frame_writer frame = begin_frame(session, TYPE_ATTACH);
    write_string(&frame.fields, BYTES("perf"));
    write_uint(&frame.fields, 0);
    write_flag(&frame.fields, is_receiver);
    write_ubyte(&frame.fields, (is_receiver ? options->auto_ack : !options->confirms) ? SEND_SETTLED : SEND_UNSETTLED);
    write_nulls(&frame.fields, is_receiver ? 1 : 2);
    write_terminus(&frame.fields, options, queue, is_receiver);
    write_nulls(&frame.fields, is_receiver ? 3 : 2);
    write_uint(&frame.fields, 0);
    frame_writer_end(&frame);
    session->is_broken = !await_frame(session, TYPE_ATTACH, answer, err);
    return !session->is_broken;
}

static bool amqp10_start_producing(struct session *session, const char *queue, struct error *err)
{
    amqp10_add_descriptor(&session->head, SECTION_HEADER);
    struct list_writer header = list_writer_begin(&session->head, AMQP10_LIST);
    write_flag(&header, session->options->persistent);
    list_writer_end(&header);
    amqp10_add_descriptor(&session->head, SECTION_DATA);
    amqp10_add_size(&session->head, AMQP10_BINARY, session->options->size);
    struct incoming_frame answer;
    return attach(session, queue, false, &answer, err);
}

/* As with a prefetch, the broker may be so far ahead of the acknowledgements. */
static void grant_credit(struct session *session)
{
    const struct options *options = session->options;
    uint64_t credit = options->prefetch ? options->prefetch : UNLIMITED_CREDIT;
    uint64_t end = (options->prefetch && !options->auto_ack ? session->acknowledged : session->delivered) + credit;
    if (end == session->granted || (end < session->granted + credit / 4 && session->delivered < session->granted))
        return;
    session->granted = end;
    struct frame_writer frame = begin_frame(session, TYPE_FLOW);
    const uint32_t fields[] = {
        session->next_incoming_id,           WINDOW, 0, WINDOW, 0, session->first_count + (uint32_t)session->delivered,
        (uint32_t)(end - session->delivered)};
    for (size_t i = 0; i < LENGTH(fields); i++)
        write_uint(&frame.fields, fields[i]);
    frame_writer_end(&frame);
}

static bool amqp10_start_consuming(struct session *session, const char *queue, struct error *err)
{
    struct incoming_frame answer;
    if (!attach(session, queue, true, &answer, err))
        return false;
    session->first_count = composite_uint(&answer.performative, ATTACH_DELIVERY_COUNT, 0);
    grant_credit(session);
    return true;
}

/* ---- Publishing ---- */

static bool has_window(const struct session *session)
{
    return (int32_t)(session->window_end - session->next_outgoing_id) > 0;
}

static void add_transfer(struct session *session, struct bytes head, struct bytes rest, bool has_more)
{
    struct frame_writer frame = begin_frame(session, TYPE_TRANSFER);
    write_uint(&frame.fields, 0);
    write_uint(&frame.fields, (uint32_t)session->sent);
    amqp10_add_size(write_value(&frame.fields), AMQP10_BINARY, sizeof(uint32_t));
    buffer_add_u32(frame.fields.out, (uint32_t)session->sent);
    write_uint(&frame.fields, 0);
    write_flag(&frame.fields, !session->options->confirms);
    write_flag(&frame.fields, has_more);
    list_writer_end(&frame.fields);
    buffer_add(frame.fields.out, head);
    buffer_add(frame.fields.out, rest);
    put_u32(frame.fields.out->data + frame.begin, (uint32_t)(frame.fields.out->size - frame.begin));
    session->next_outgoing_id++;
    session->sent += !has_more;
}

/* Returns how many bytes of whole bodies have gone out. */
static size_t send_bodies(struct session *session, struct bytes bodies)
{
    size_t size = session->options->size, done = 0;
    while (done < bodies.size && has_window(session) &&
           (session->body_sent || (int32_t)(session->credit_end - (uint32_t)session->sent) > 0)) {
        struct bytes head = session->body_sent ? BYTES("") : buffer_bytes(&session->head);
        struct bytes part = {bodies.data + done + session->body_sent,
                             MIN(size - session->body_sent, session->frame_max - TRANSFER_SIZE_MAX - head.size)};
        session->body_sent = (session->body_sent + part.size) % size;
        add_transfer(session, head, part, session->body_sent);
        done += session->body_sent ? 0 : size;
    }
    return done;
}

static void amqp10_publish(struct session *session, uint64_t first, const uint8_t *bodies, size_t count)
{
    struct bytes all = {bodies, count * session->options->size};
    buffer_add(&session->held, bytes_skip(all, session->held.size ? 0 : send_bodies(session, all)));
}

static void on_flow(struct session *session, const struct composite *flow)
{
    session->window_end =
        composite_uint(flow, FLOW_NEXT_INCOMING_ID, 0) + composite_uint(flow, FLOW_INCOMING_WINDOW, 0);
    if (composite_has(flow, FLOW_HANDLE))
        session->credit_end = composite_uint(flow, FLOW_DELIVERY_COUNT, 0) + composite_uint(flow, FLOW_CREDIT, 0);
    if (session->held.size)
        buffer_consume(&session->held, send_bodies(session, buffer_bytes(&session->held)));
}

/* A broker may settle in any order. Outcomes are passed on in that of publishing. */
static bool on_disposition(struct session *session, const struct composite *disposition, struct events *events,
                           struct error *err)
{
    struct composite state;
    if (!composite_open(&state, disposition, DISPOSITION_STATE, err))
        return false;
    uint64_t before = ranges_next_absent(&session->confirmed, 0);
    uint32_t id = composite_uint(disposition, DISPOSITION_FIRST, 0);
    struct range settled = {.first = before + (uint32_t)(id - (uint32_t)before)};
    settled.end = settled.first + (uint32_t)(composite_uint(disposition, DISPOSITION_LAST, id) - id) + 1;
    if (state.type != TYPE_ACCEPTED || settled.end > session->sent || ranges_overlap(&session->confirmed, settled))
        return FAIL(err, "message %" PRIu64 " was %s, or was not waiting for an outcome", settled.first,
                    composite_name(state.type));
    ranges_add(&session->confirmed, settled);
    uint64_t after = ranges_next_absent(&session->confirmed, 0);
    return after == before || events->confirmed(events, before, after - before, err);
}

/* ---- Consuming ---- */

static bool report_bodies(struct session *session, struct events *events, struct error *err)
{
    const struct options *options = session->options;
    size_t count = events->claim(events, session->body_count);
    session->body_count = 0;
    if (!options->count_only && !events->received(events, session->bodies, count, err))
        return false;
    session->claimed += count;
    while (!options->auto_ack && session->claimed - session->acknowledged >= options->ack_every)
        acknowledge(session, session->acknowledged + options->ack_every);
    grant_credit(session);
    return true;
}

static bool on_transfer(struct session *session, struct incoming_frame *frame, struct events *events, struct error *err)
{
    enum { HEADER_FIRST_ACQUIRER = 3 };
    bool has_more = composite_flag(&frame->performative, TRANSFER_MORE), is_split = has_more || session->message.size;
    if (session->delivered == 0 && session->message.size == 0)
        session->first_id = composite_uint(&frame->performative, TRANSFER_DELIVERY_ID, 0);
    session->next_incoming_id++;
    if (is_split)
        buffer_add(&session->message, frame->payload);
    if (has_more)
        return true;
    struct amqp10_sections sections;
    if (!amqp10_find_sections(&sections, is_split ? buffer_bytes(&session->message) : frame->payload) ||
        !sections.data.data)
        return FAIL(err, "delivery %" PRIu64 " is not a message with one data section", session->delivered);
    events->has_redeliveries |= !amqp10_list_item(sections.header, HEADER_FIRST_ACQUIRER).number;
    session->bodies[session->body_count++] = sections.data;
    session->delivered++;
    session->message.size = 0;
    return (!is_split && session->body_count < BODIES_AT_ONCE) || report_bodies(session, events, err);
}

static bool read_input(struct session *session, struct events *events, struct error *err)
{
    for (struct incoming_frame frame; take_frame(session, &frame, err);) {
        enum composite_type type = frame.performative.type;
        if (type == TYPE_NONE)
            return session->body_count == 0 || report_bodies(session, events, err);
        if (type == TYPE_FLOW)
            on_flow(session, &frame.performative);
        else if (type == TYPE_TRANSFER && events->received ? !on_transfer(session, &frame, events, err)
                 : type == TYPE_DISPOSITION && events->confirmed
                     ? !on_disposition(session, &frame.performative, events, err)
                     : !FAIL(err, "the broker sent %s", composite_name(type)))
            break;
    }
    return false;
}

/* The broker drops a client that is silent for too long, as one that waits for messages may be. */
static void send_heartbeat(struct session *session)
{
    uint64_t now = clock_ns();
    if (now - session->heartbeat_ns < SECOND_NS / 2)
        return;
    session->heartbeat_ns = now;
    amqp10_put_frame_head(buffer_extend(&session->transport.out, AMQP10_FRAME_HEAD_SIZE), AMQP10_FRAME_HEAD_SIZE,
                          FRAME_KIND_AMQP, 0);
}

static bool amqp10_poll(struct session *session, struct events *events, uint64_t wait_ns, struct error *err)
{
    /* The first credit may have come with the answer to the attach. */
    wait_ns = session->is_polling ? wait_ns : 0;
    session->is_polling = true;
    send_heartbeat(session);
    bool is_connected = transport_exchange(&session->transport, wait_ns, err);
    session->is_broken = !read_input(session, events, err) || !is_connected;
    return !session->is_broken;
}

static bool amqp10_is_congested(const struct session *session)
{
    return session->transport.out.size > 0 || session->held.size > 0;
}

const struct driver amqp10_driver = {
    .scheme = "amqp10",
    .tls_scheme = "amqp10s",
    .port = "5672",
    .tls_port = "5671",
    .declarer = &amqp_driver,
    .open = amqp10_open,
    .close = amqp10_close,
    .start_producing = amqp10_start_producing,
    .start_consuming = amqp10_start_consuming,
    .publish = amqp10_publish,
    .poll = amqp10_poll,
    .is_congested = amqp10_is_congested,
};
