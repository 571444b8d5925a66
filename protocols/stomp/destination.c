#include "protocols/stomp/destination.h"

#include <openssl/evp.h>

#include "broker/auth/access.h"
#include "broker/ops/operations.h"
#include "core/json/base64.h"

#define SUBSCRIPTION_PREFIX "stomp-subscription"

static const struct {
    const char *prefix;
    enum stomp_destination_kind kind;
} prefixes[] = {{"/queue/", STOMP_QUEUE},
                {"/amq/queue/", STOMP_EXISTING},
                {"/reply-queue/", STOMP_EXISTING},
                {"/topic/", STOMP_TOPIC},
                {"/exchange/", STOMP_EXCHANGE}};

/* ---- Names ---- */

/* Only the slash is escaped. */
static bool decode(struct name *name, struct bytes text, bool takes_slashes)
{
    if (!takes_slashes && text.size && memchr(text.data, '/', text.size))
        return false;
    for (name->size = 0; text.size && name->size < sizeof name->data; name->size++) {
        bool is_slash = bytes_start_with(text, BYTES("%2F"));
        name->data[name->size] = is_slash ? '/' : text.data[0];
        text = bytes_skip(text, is_slash ? 3 : 1);
    }
    return text.size == 0;
}

bool stomp_parse_destination(struct stomp_destination *destination, struct bytes text, const char *topic_exchange,
                             struct error *err)
{
    struct bytes rest = text, shown = {text.data, MIN(text.size, UINT8_MAX)};
    size_t index = 0;
    while (index < LENGTH(prefixes) && !bytes_start_with(text, bytes_of(prefixes[index].prefix)))
        index++;
    if (index < LENGTH(prefixes))
        rest = bytes_skip(text, strlen(prefixes[index].prefix));
    else if (text.size && memchr(text.data, '/', text.size) && !bytes_start_with(text, TEMP_QUEUE_PREFIX))
        return error_set(err, ERROR_NOT_FOUND,
                         "'%.*s' is not a valid destination.\nValid destination types are: /temp-queue, /exchange, "
                         "/topic, /queue, /amq/queue, /reply-queue/.\n",
                         BYTES_ARGS(shown));
    destination->kind = index < LENGTH(prefixes) ? prefixes[index].kind : STOMP_QUEUE;
    destination->exchange = name_copy(bytes_of(destination->kind == STOMP_TOPIC ? topic_exchange : ""));
    bool is_valid =
        destination->kind == STOMP_EXCHANGE
            ? decode(&destination->exchange, bytes_take_word(&rest, '/'), false) && destination->exchange.size
            : rest.size > 0;
    return (is_valid && decode(&destination->key, rest, bytes_start_with(text, BYTES("/reply-queue/")))) ||
           error_set(err, ERROR_SYNTAX,
                     "'%.*s' is not a valid destination: a name is missing, has a slash, or exceeds 255 bytes\n",
                     BYTES_ARGS(shown));
}

static void add_encoded(struct buffer *out, struct bytes name)
{
    for (size_t i = 0; i < name.size; i++) {
        uint8_t byte = name.data[i];
        if (byte == '/' || byte == '%' || byte < ' ' || byte > 127)
            buffer_format(out, "%%%02X", byte);
        else
            stomp_add_escaped(out, (struct bytes){&byte, 1});
    }
}

void stomp_format_destination(struct buffer *out, const struct message *message, const char *topic_exchange)
{
    struct bytes exchange = message_exchange(message), key = message_routing_key(message);
    if (exchange.size == 0 || bytes_equal(exchange, bytes_of(topic_exchange))) {
        buffer_add(out, exchange.size ? BYTES("/topic/") : BYTES("/queue/"));
    } else {
        buffer_add(out, BYTES("/exchange/"));
        add_encoded(out, exchange);
        buffer_add(out, key.size ? BYTES("/") : BYTES(""));
    }
    add_encoded(out, key);
}

bool stomp_is_destination(struct bytes text)
{
    for (size_t i = 0; i < LENGTH(prefixes); i++)
        if (bytes_start_with(text, bytes_of(prefixes[i].prefix)))
            return true;
    return false;
}

/* ---- Queues ---- */

bool stomp_is_durable(const struct stomp_frame *frame)
{
    return stomp_flag(frame, "durable", false) || stomp_flag(frame, "persistent", false);
}

static void add_erlang_string(struct buffer *out, struct bytes text)
{
    enum { EMPTY_LIST = 106, STRING = 107 };
    buffer_add_u8(out, text.size ? STRING : EMPTY_LIST);
    if (text.size)
        buffer_add_u16(out, (uint16_t)text.size);
    buffer_add(out, text);
}

/* RabbitMQ hashes the two as an Erlang tuple. With the same name, a durable subscription survives a migration. */
static struct name durable_name(struct bytes key, struct bytes id)
{
    struct buffer term = {0}, text = {0};
    uint8_t digest[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    buffer_add(&term, BYTES("\x83\x68\x02"));
    add_erlang_string(&term, key);
    add_erlang_string(&term, id);
    EVP_Digest(term.data, term.size, digest, &size, EVP_md5(), NULL);
    buffer_add(&text, BYTES(SUBSCRIPTION_PREFIX "-"));
    base64url_encode(&text, (struct bytes){digest, size});
    struct name name = name_copy(buffer_bytes(&text));
    buffer_free(&term);
    buffer_free(&text);
    return name;
}

bool stomp_name_queue(struct name *queue, const struct stomp_destination *destination, const struct stomp_frame *frame,
                      struct error *err)
{
    struct bytes given = stomp_header(frame, "x-queue-name");
    if (destination->kind == STOMP_QUEUE || destination->kind == STOMP_EXISTING)
        *queue = destination->key;
    else if (given.size)
        *queue = name_copy(given);
    else if (stomp_is_durable(frame))
        *queue = durable_name(name_bytes(&destination->key), stomp_header(frame, "id"));
    else
        *queue = name_generate(SUBSCRIPTION_PREFIX);
    return given.size <= UINT8_MAX || error_set(err, ERROR_SYNTAX, "x-queue-name may have at most 255 bytes");
}

static bool add_arguments(struct buffer *out, const struct stomp_frame *frame, struct error *err)
{
    static const char *const texts[] = {"x-dead-letter-exchange", "x-dead-letter-routing-key", "x-max-age",
                                        "x-queue-type"};
    static const char *const numbers[] = {"x-expires",
                                          "x-max-length",
                                          "x-max-length-bytes",
                                          "x-max-priority",
                                          "x-message-ttl",
                                          "x-stream-filter-size-bytes",
                                          "x-stream-max-segment-size-bytes"};
    for (size_t i = 0; i < LENGTH(texts); i++)
        if (stomp_header(frame, texts[i]).data)
            table_add_string(out, bytes_of(texts[i]), stomp_trim(stomp_header(frame, texts[i])));
    for (size_t i = 0; i < LENGTH(numbers); i++) {
        int64_t number = -1;
        if (!stomp_integer(frame, numbers[i], 0, INT64_MAX, &number, err))
            return false;
        if (number >= 0)
            table_add_u64(out, bytes_of(numbers[i]), FIELD_INT64, (uint64_t)number);
    }
    return true;
}

bool stomp_declare(struct client *client, struct bytes queue, enum stomp_destination_kind kind,
                   const struct stomp_frame *frame, struct request *request)
{
    struct buffer arguments = {0};
    bool is_durable = kind == STOMP_QUEUE ? stomp_flag(frame, "durable", true) : stomp_is_durable(frame);
    struct queue_spec spec = {
        queue, .durable = is_durable,
        .auto_delete = stomp_flag(frame, "auto-delete", kind != STOMP_QUEUE || !is_durable),
        .exclusive = stomp_flag(frame, "exclusive", kind == STOMP_EXCHANGE || (kind == STOMP_QUEUE && !is_durable))};
    bool ok = add_arguments(&arguments, frame, &request->err);
    spec.arguments = buffer_bytes(&arguments);
    bool is_plain = kind == STOMP_QUEUE && is_durable && !spec.auto_delete && !spec.exclusive && arguments.size == 0;
    if (ok && is_plain && declared_queue_find(client->vhost, queue))
        ok = client_check_access(client, ACCESS_CONFIGURE, DESTINATION_QUEUE, queue, &request->err);
    else if (ok)
        ok = broker_declare_queue(client, spec, &(struct name){0}, request);
    buffer_free(&arguments);
    return ok;
}
