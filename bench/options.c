/* What follows from the flags, and which of them do not go together. */
#include "options.h"

#include <inttypes.h>
#include <stdio.h>

#include "driver.h"
#include "flags.h"

enum { USUAL_WINDOW = 10000, MQTT_WINDOW = 1000, STREAM_PREFETCH = 200, QUEUES_MAX = 1000000 };
#define USUAL_WINDOW_BYTES (64 * MIB)

static bool is_word(const char *text, const char *word)
{
    return text && strcmp(text, word) == 0;
}

static bool parse_uris(struct options *options, struct error *err)
{
    struct bytes rest = bytes_of(options->uris);
    do {
        if (options->target_count == TARGETS_MAX)
            return FAIL(err, "--uris takes at most %d", TARGETS_MAX);
        struct target *target = &options->targets[options->target_count++];
        if (!target_parse(target, bytes_take_word(&rest, ','), err))
            return false;
        if (target->driver != options->targets[0].driver)
            return FAIL(err, "all URIs must be of one protocol");
    } while (rest.size);
    options->driver = options->targets[0].driver;
    options->declarer = options->driver->declarer ? options->driver->declarer : options->driver;
    return true;
}

static bool parse_offset(struct options *options, struct error *err)
{
    static const char *const words[] = {[START_FIRST] = "first", [START_LAST] = "last", [START_NEXT] = "next"};
    for (options->start = START_FIRST; options->start < START_OFFSET; options->start++)
        if (strcmp(options->offset, words[options->start]) == 0)
            return true;
    return bytes_to_u64(bytes_of(options->offset), &options->start_offset) ||
           FAIL(err, "--offset takes first, last, next or a number, not '%s'", options->offset);
}

static bool resolve_type(struct options *options, struct error *err)
{
    const char *arguments = options->queue_arguments ? options->queue_arguments : "";
    if (options->quorum_queue || options->stream_queue || options->stream) {
        options->queue_type = options->quorum_queue ? "quorum" : "stream";
        options->persistent = true;
    }
    bool is_quorum = is_word(options->queue_type, "quorum") || strstr(arguments, "x-queue-type=quorum");
    options->is_stream = is_word(options->queue_type, "stream") || strstr(arguments, "x-queue-type=stream");
    if (options->queue_type && !is_quorum && !options->is_stream && !is_word(options->queue_type, "classic"))
        return FAIL(err, "--queue-type takes classic, quorum or stream, not '%s'", options->queue_type);
    if (options->driver == &stream_driver) {
        if ((options->queue_type && !options->is_stream) || options->queue_arguments || options->exchange ||
            options->exchange_type || options->routing_key || options->bindings != NOT_GIVEN)
            return FAIL(err, "the stream protocol has no other type of queue, no --queue-args and no exchanges");
        options->is_stream = true;
    }
    const char *word = options->auto_delete_word;
    options->auto_delete = word ? is_word(word, "true") : !is_quorum && !options->is_stream;
    return !word || options->auto_delete || is_word(word, "false") ||
           FAIL(err, "--auto-delete takes true or false, not '%s'", word);
}

/* Returns what follows the pattern's number, or NULL if that is neither %d nor like %03d. */
static const char *skip_number(const char *percent, int *width)
{
    bool is_padded = percent[1] == '0' && percent[2] >= '1' && percent[2] <= '9';
    const char *letter = percent + (is_padded ? 3 : 1);
    *width = is_padded ? percent[2] - '0' : 1;
    return *letter == 'd' ? letter + 1 : NULL;
}

struct queue_name options_queue(const struct options *options, size_t index)
{
    struct queue_name name;
    if (!options->queue_pattern) {
        snprintf(name.text, sizeof name.text, "%s", options->queue);
        return name;
    }
    int width;
    const char *pattern = options->queue_pattern, *percent = strchr(pattern, '%'), *rest = skip_number(percent, &width);
    snprintf(name.text, sizeof name.text, "%.*s%0*" PRIu64 "%s", (int)(percent - pattern), pattern, width,
             options->first_queue + index % options->queue_count, rest ? rest : "");
    return name;
}

static bool resolve_pattern(struct options *options, struct error *err)
{
    int width;
    const char *percent = strchr(options->queue_pattern, '%');
    if (!percent || !skip_number(percent, &width))
        return FAIL(err, "--queue-pattern needs a %%d or the like of %%03d");
    if (options->last_queue < options->first_queue || options->last_queue - options->first_queue >= QUEUES_MAX)
        return FAIL(err, "--queue-pattern-from and --queue-pattern-to must span from 1 to %d queues", QUEUES_MAX);
    options->queue_count = options->last_queue - options->first_queue + 1;
    return true;
}

static bool resolve_queues(struct options *options, struct error *err)
{
    if (options->queue_pattern)
        return resolve_pattern(options, err);
    options->queue_count = 1;
    if (!options->queue)
        options->queue = options->stream || options->driver != &stream_driver ? options->stream : "stream";
    if (options->queue)
        return options->queue[0] || FAIL(err, "the queue's name is empty");
    if (options->predeclared && (options->consumers || !options->exchange))
        return FAIL(err, "--predeclared needs a --queue");
    uint32_t number;
    random_fill(&number, sizeof number);
    snprintf(options->own_queue, sizeof options->own_queue, "leveret-perf-%08" PRIx32, number);
    options->queue = options->own_queue;
    options->delete_queues = !options->predeclared;
    return true;
}

static bool resolve_bindings(struct options *options, struct error *err)
{
    enum { KEY_SUFFIX_SIZE = sizeof ".000000.x" };
    if (options->bindings == NOT_GIVEN) {
        options->bindings = 0;
        return true;
    }
    if (options->driver == &amqp10_driver)
        return FAIL(err, "an AMQP 1.0 link has one routing key, and so takes no --bindings");
    if (options->routing_key || (options->exchange_type && !is_word(options->exchange_type, "topic")) ||
        (options->exchange && !options->exchange[0]))
        return FAIL(err, "--bindings needs a topic exchange, and takes no --routing-key");
    options->exchange_type = "topic";
    return strlen(options_queue(options, options->queue_count - 1).text) + KEY_SUFFIX_SIZE <= NAME_CAPACITY ||
           FAIL(err, "the queue's name is too long for --bindings");
}

/* Losses can be told only where it is known which queues a message should reach. */
static bool resolve_routing(struct options *options, struct error *err)
{
    const char *type = options->exchange_type ? options->exchange_type : "direct";
    if (!options->exchange)
        options->exchange = options->exchange_type || options->routing_key ? type : "";
    options->exchange_type = type;
    bool ignores_key = is_word(type, "fanout") || is_word(type, "headers") ||
                       is_word(options->exchange, "amq.fanout") || is_word(options->exchange, "amq.headers") ||
                       is_word(options->exchange, "amq.match");
    options->is_broadcast = options->exchange[0] && (ignores_key || options->routing_key);
    return ignores_key || is_word(type, "direct") || is_word(type, "topic") ||
           FAIL(err, "--type takes direct, fanout, topic or headers, not '%s'", type);
}

/* A topic is neither declared nor deleted, and each of its subscribers gets every message, as a stream's readers do. */
static bool resolve_mqtt(struct options *options, struct error *err)
{
    if (options->driver != &mqtt_driver)
        return (!options->mqtt_qos && !options->persistent_session) ||
               FAIL(err, "--mqtt-qos and --persistent-session need an mqtt:// or mqtts:// URI");
    if (options->queue_type || options->queue_arguments || options->exchange[0] || options->persistent ||
        options->mandatory || options->auto_ack || options->ack_every != 1 || options->prefetch != NOT_GIVEN)
        return FAIL(err, "MQTT has no types of queue, exchanges, flags or choice of acknowledgements; use --mqtt-qos");
    if (options->confirms == NOT_GIVEN)
        options->confirms = options->mqtt_qos ? MQTT_WINDOW : 0;
    options->is_stream = options->predeclared = true;
    options->delete_queues = false;
    return options->confirms <= (options->mqtt_qos ? UINT16_MAX : 0) ||
           FAIL(err, "in MQTT, --confirm needs --mqtt-qos 1 or 2, and takes at most %d", UINT16_MAX);
}

static bool resolve_windows(struct options *options, struct error *err)
{
    if (options->confirms == NOT_GIVEN)
        options->confirms = options->driver == &stream_driver ? USUAL_WINDOW : 0;
    /* An MQTT broker may drop what a subscriber is too slow for, whatever it has acknowledged. */
    bool is_paced = options->confirms && options->driver != &mqtt_driver;
    if (options->in_flight == NOT_GIVEN)
        options->in_flight = is_paced ? 0 : MIN(USUAL_WINDOW, MAX(USUAL_WINDOW_BYTES / options->size, 1));
    if (options->prefetch == NOT_GIVEN)
        options->prefetch = options->is_stream ? STREAM_PREFETCH : 0;
    options->ack_every = MAX(options->ack_every, 1);
    return options->prefetch == 0 || options->ack_every <= options->prefetch ||
           FAIL(err, "--multi-ack-every must be at most --qos, or the consumers would stall");
}

bool options_parse(struct options *options, int argc, char **argv, struct error *err)
{
    *options = (struct options){0};
    if (!flags_parse(options, argc, argv, err))
        return false;
    if (options->count_only && options->producers)
        return FAIL(err, "--count-only needs --producers 0");
    return parse_uris(options, err) && parse_offset(options, err) && resolve_type(options, err) &&
           resolve_queues(options, err) && resolve_bindings(options, err) && resolve_routing(options, err) &&
           resolve_mqtt(options, err) && resolve_windows(options, err);
}
