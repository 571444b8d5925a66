/* STOMP: the parser of frames, and whole conversations. */
#include "fuzz/conversation.h"
#include "protocols/stomp/conversion.h"

/* ---- Frames ---- */

static const char *const sends[] = {
    "SEND\ndestination:/queue/c\nreceipt:1\npersistent:true\npriority:3\ntimestamp:7\nexpiration:9\nk\\c:\\n\n\nb",
    "SEND\r\ndestination:/amq/queue/q\r\ncontent-length:4\r\nreceipt:2\r\nuser-id:guest\r\ntype:t\r\n\r\nbody",
    "SEND\ndestination:/exchange/x/a.%2Fb\nreply-to:/temp-queue/t\ncorrelation-id:c\namqp-message-id:m\n\n",
    "SEND\ndestination:/topic/a.b\nreply-to:r\ncontent-type:text/plain\nk:1\nk:2\n\nbody",
    "SEND\ndestination:/reply-queue/s\nx-stream-filter-value:f\nreceipt:3\n\nbody",
    "SEND\ndestination:new\nx-queue-type:quorum\nx-max-length:1\nx-dead-letter-exchange:x\nreceipt:4\n\nbody",
};

/* What the broker writes for a frame's headers must be read as the same headers. */
static void check_round_trip(const struct stomp_frame *frame)
{
    struct buffer text = {0}, space = {0};
    struct scanner in = scanner_of(frame->headers);
    struct stomp_frame again;
    struct error err;
    struct bytes name;
    buffer_add(&text, BYTES("MESSAGE\n"));
    for (struct field field; table_next(&in, &name, &field);)
        stomp_add_header(&text, name, field.value);
    stomp_add_body(&text, BYTES(""));
    cr_assert(!memchr(text.data, '\0', text.size - 2), "a header ends the frame");
    if (text.size < STOMP_HEAD_SIZE_MAX) {
        cr_assert(stomp_parse(&again, buffer_bytes(&text), (struct stomp_syntax){.size_max = MIB}, &space, &err), "%s",
                  err.text);
        cr_assert(again.size == text.size - 1, "the frame has another size");
        bool has_nul = frame->body.data && memchr(frame->command.data, 0, frame->body.data - frame->command.data);
        cr_assert(has_nul || bytes_equal(again.headers, frame->headers), "the headers have changed");
    }
    buffer_free(&text);
    buffer_free(&space);
}

static void convert(const struct stomp_frame *frame)
{
    struct stomp_destination destination;
    struct buffer scratch = {0};
    struct error err;
    if (!stomp_parse_destination(&destination, stomp_header(frame, "destination"), "amq.topic", &err))
        return;
    struct message *message = stomp_compose(frame, &destination, BYTES(""), &scratch, &err);
    if (message) {
        cr_assert(bytes_equal(message_body(message), frame->body), "the body has changed");
        stomp_format_destination(&scratch, message, "amq.topic");
        stomp_add_properties(&scratch, message);
        message_release(message);
    }
    buffer_free(&scratch);
}

static void run_frames(struct bytes input)
{
    struct buffer space = {0};
    struct stomp_frame frame;
    struct error err;
    for (int is_oldest = 0; is_oldest <= 1; is_oldest++) {
        struct stomp_syntax syntax = {FUZZ_INPUT_MAX / 2, is_oldest};
        for (struct bytes rest = input; stomp_parse(&frame, rest, syntax, &space, &err) && frame.size;
             rest = bytes_skip(rest, frame.size)) {
            cr_assert(frame.size <= rest.size, "the frame is larger than the input");
            if (frame.command.size) {
                check_round_trip(&frame);
                convert(&frame);
            }
        }
    }
    buffer_free(&space);
}

static void add_frame_seeds(void)
{
    for (size_t i = 0; i < LENGTH(sends); i++)
        fuzz_seed_bytes(pack("t1t1", sends[i], 0, "\r\nCONNECT\npasscode: a\\b\n\n", 0));
}

const struct fuzz_target fuzz_stomp_frame = {"stomp_frame", run_frames, add_frame_seeds, false};

/* ---- Conversations ---- */

/* The latest that the broker has given. */
static struct name session;

void stomp_add_frame(struct buffer *out, struct bytes payload)
{
    for (size_t i = 0; i < payload.size; i++)
        buffer_add(out, payload.data[i] == '$' ? name_bytes(&session) : (struct bytes){payload.data + i, 1});
    buffer_add_u8(out, '\0');
}

void stomp_check_frame(struct scanner *in)
{
    static const char *const commands[] = {"CONNECTED", "MESSAGE", "RECEIPT", "ERROR", NULL};
    struct bytes command = bytes_take_word(&in->rest, '\n');
    uint64_t size = 0;
    if (command.size == 0)
        return;
    cr_assert(bytes_find_word(commands, command) >= 0, "the broker sent the command %s", escaped(command));
    for (struct bytes line; (line = bytes_take_word(&in->rest, '\n')).size;) {
        cr_assert(memchr(line.data, ':', line.size) && !memchr(line.data, '\0', line.size), "a header is broken");
        struct bytes name = bytes_take_word(&line, ':');
        if (bytes_equal(name, BYTES("content-length")))
            cr_assert(size == 0 && bytes_to_u64(line, &size), "the content-length is broken");
        if (bytes_equal(name, BYTES("session")) && bytes_equal(command, BYTES("CONNECTED")))
            session = name_copy(line);
    }
    scan_bytes(in, size);
    cr_assert(bytes_equal(scan_bytes(in, 2), BYTES("\0\n")), "the broker sent a frame without its end");
}

static void say(struct buffer *script, const char *frame)
{
    script_add(script, STEP_KIND(ACT_FRAME, STOMP_ONE), bytes_of(frame));
}

void stomp_add_login(struct buffer *script)
{
    script_add(script, STEP_KIND(ACT_CONNECT, STOMP_ONE), BYTES(""));
    say(script, "CONNECT\naccept-version:1.1,1.2\nhost:/\nlogin:guest\npasscode:guest\nheart-beat:9000,9000\n\n");
}

static void seed_queue(struct buffer *script, const char *subscribe)
{
    say(script, subscribe);
    for (size_t i = 0; i < LENGTH(sends); i++)
        say(script, sends[i]);
    say(script, "NACK\nid:T_0@@$@@1\nreceipt:n\n\n");
    say(script, "BEGIN\ntransaction:t\n\n");
    say(script, "ACK\nid:T_0@@$@@2\ntransaction:t\n\n");
    say(script, "SEND\ndestination:/queue/q\ntransaction:t\nreceipt:s\n\nbody");
    say(script, "COMMIT\ntransaction:t\nreceipt:c\n\n");
    say(script, "BEGIN\ntransaction:u\n\n");
    say(script, "NACK\nid:T_0@@$@@3\nrequeue:false\ntransaction:u\n\n");
    script_add(script, STEP_KIND(ACT_WAIT, STOMP_ONE), pack("2", 10000));
    say(script, "UNSUBSCRIBE\nid:0\ndurable:true\nreceipt:u\n\n");
    say(script, "ABORT\ntransaction:u\n\n");
    say(script, subscribe);
}

static void add_conversation_seeds(void)
{
    static const char *const subscribes[] = {
        "SUBSCRIBE\nid:0\ndestination:/queue/c\nack:client\nprefetch-count:3\nx-priority:1\n\n",
        "SUBSCRIBE\nid:0\ndestination:/amq/queue/q\nack:client-individual\nreceipt:r\n\n",
        "SUBSCRIBE\nid:0\ndestination:/queue/s\nack:client\nprefetch-count:9\nx-stream-offset:offset=0\n"
        "x-stream-filter:f,g\nx-stream-match-unfiltered:true\n\n",
        "SUBSCRIBE\nid:0\ndestination:/amq/queue/s\nack:client\nprefetch-count:9\nx-stream-offset:first\n"
        "x-stream-group:g\nselector:k IS NULL\n\n",
        "SUBSCRIBE\nid:0\ndestination:/topic/a.*\nack:client\ndurable:true\nauto-delete:false\nx-expires:5000\n\n",
        "SUBSCRIBE\nid:0\ndestination:/exchange/x/#\nx-queue-name:n\nexclusive:false\n\n",
        "SUBSCRIBE\ndestination:/amq/queue/amq.rabbitmq.reply-to\n\n",
    };
    static const char *const requests[] = {"DELETE /api/queues/%2F/c", "GET /api/connections",
                                           "DELETE /api/permissions/%2F/guest"};
    for (size_t i = 0; i < LENGTH(subscribes); i++) {
        struct buffer script = {0};
        stomp_add_login(&script);
        seed_queue(&script, subscribes[i]);
        if (i % 2)
            amqp_add_traffic(&script);
        script_add(&script, STEP_KIND(ACT_HTTP, 0), bytes_of(requests[i % LENGTH(requests)]));
        say(&script, "DISCONNECT\nreceipt:d\n\n");
        script_add(&script, STEP_KIND(ACT_WAIT, STOMP_ONE), pack("2", 100));
        fuzz_seed(&script);
    }
}

const struct fuzz_target fuzz_stomp_conversation = {"stomp_conversation", populated_run, add_conversation_seeds, true};
