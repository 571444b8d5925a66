#include "flags.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>

#include "payload.h"

enum flag_kind { FLAG_SWITCH, FLAG_TEXT, FLAG_NUMBER, FLAG_OF_MESSAGES };

struct flag {
    const char *name, *alias;
    char letter;
    enum flag_kind kind;
    size_t field;
    const char *fallback;
    uint64_t min, max;
    const char *help;
};

#define SWITCH(field) FLAG_SWITCH, offsetof(struct options, field), NULL, 0, 0
#define TEXT(field, fallback, longest) FLAG_TEXT, offsetof(struct options, field), fallback, 0, longest
#define NAME(field) TEXT(field, NULL, UINT8_MAX)
#define NUMBER(field, fallback, min, max) FLAG_NUMBER, offsetof(struct options, field), fallback, min, max

/* clang-format off */
static const struct flag flags[] = {
    {"uri", "uris", 'h', TEXT(uris, "amqp://localhost", INT16_MAX),
     "SCHEME://[USER:PASSWORD@]HOST[:PORT][/VHOST], or several with commas"},
    {"ca-file", NULL, 0, TEXT(ca_file, NULL, INT16_MAX), "authorities to trust for TLS, instead of the system's"},

    {"producers", NULL, 'x', NUMBER(producers, "1", 0, WORKERS_MAX), "each has a connection and a thread"},
    {"consumers", NULL, 'y', NUMBER(consumers, "1", 0, WORKERS_MAX), "likewise"},
    {"size", NULL, 's', NUMBER(size, "100", PAYLOAD_MIN, PAYLOAD_MAX), "bytes in a body"},
    {"rate", NULL, 'r', NUMBER(rate, "0", 0, 1000000000), "messages a second from each producer; 0 is no limit"},
    {"confirm", "confirms", 'c', NUMBER(confirms, NULL, 1, 10000000),
     "unconfirmed messages for each producer (AMQP: no confirms; MQTT: 1000; stream protocol: 10000)"},
    {"in-flight", NULL, 0, NUMBER(in_flight, NULL, 0, INT32_MAX),
     "undelivered messages for each producer; 0 is no limit (in MQTT or without confirms, 10000 or 64 MiB)"},
    {"flag", NULL, 'f', FLAG_OF_MESSAGES, 0, NULL, 0, 0, "persistent or mandatory; it can be repeated"},
    {"qos", NULL, 'q', NUMBER(prefetch, NULL, 0, UINT16_MAX), "each consumer's prefetch (no limit; 200 on a stream)"},
    {"autoack", NULL, 'a', SWITCH(auto_ack), "consume without acknowledgements"},
    {"multi-ack-every", NULL, 'A', NUMBER(ack_every, "1", 0, INT32_MAX), "messages for each acknowledgement"},

    {"queue", NULL, 'u', NAME(queue), "the queue (a new one, deleted at the end; stream protocol: stream)"},
    {"queue-pattern", "qp", 0, TEXT(queue_pattern, NULL, UINT8_MAX - 10), "several queues: a name with %d or %03d"},
    {"queue-pattern-from", "qpf", 'F', NUMBER(first_queue, "1", 0, INT32_MAX), "the first number in it"},
    {"queue-pattern-to", "qpt", 'T', NUMBER(last_queue, NULL, 0, INT32_MAX), "the last"},
    {"queue-type", NULL, 0, NAME(queue_type), "classic, quorum or stream (the broker's default)"},
    {"quorum-queue", "qq", 0, SWITCH(quorum_queue), "--queue-type quorum --flag persistent"},
    {"stream-queue", "sq", 0, SWITCH(stream_queue), "--queue-type stream --flag persistent"},
    {"streams", NULL, 0, NAME(stream), "--stream-queue, and the --queue"},
    {"queue-args", "qa", 0, TEXT(queue_arguments, NULL, 2048), "KEY=VALUE,... such as x-max-priority=5"},
    {"max-length-bytes", NULL, 0, NAME(max_length_bytes), "the queue's limit, or the stream's retention"},
    {"stream-max-segment-size-bytes", NULL, 0, NAME(segment_bytes), "the stream's segment size"},
    {"auto-delete", "ad", 0, NAME(auto_delete_word),
     "true or false: the queue goes with its last consumer (true for a classic one)"},
    {"delete-queues", "delete-streams", 0, SWITCH(delete_queues), "delete them at the end"},
    {"predeclared", NULL, 'p', SWITCH(predeclared), "declare and bind nothing"},
    {"exchange", NULL, 'e', NAME(exchange), "(the default exchange; with -t or -k, one named as its type)"},
    {"type", NULL, 't', NAME(exchange_type), "direct, fanout, topic or headers (direct)"},
    {"routing-key", NULL, 'k', NAME(routing_key), "for all messages and bindings (each queue's name)"},
    {"bindings", NULL, 0, NUMBER(bindings, NULL, 1, 100000),
     "--type topic, with so many patterns for each queue, over which the keys are scattered"},

    {"offset", NULL, 'o', TEXT(offset, "next", UINT8_MAX), "where to start in a stream: first, last, next or a number"},
    {"batch-size", NULL, 'b', NUMBER(batch_size, "100", 1, UINT16_MAX), "stream protocol: messages in a frame, at most"},
    {"initial-credits", NULL, 0, NUMBER(credits, "50", 1, INT16_MAX), "stream protocol: chunks on their way"},
    {"count-only", NULL, 0, SWITCH(count_only), "with no producers: count messages, and check no body"},

    {"mqtt-qos", NULL, 0, NUMBER(mqtt_qos, "0", 0, 2), "MQTT: of messages and subscriptions"},
    {"persistent-session", NULL, 0, SWITCH(persistent_session), "MQTT: sessions are not clean, until the run ends"},

    {"time", NULL, 'z', NUMBER(seconds, "0", 0, UINT32_MAX), "seconds to run; 0 is no limit"},
    {"pmessages", NULL, 'C', NUMBER(producer_messages, "0", 0, PAYLOAD_FIELD_MAX), "messages from each producer"},
    {"cmessages", NULL, 'D', NUMBER(consumer_messages, "0", 0, PAYLOAD_FIELD_MAX), "messages for each consumer"},
    {"interval", NULL, 'i', NUMBER(interval, "1", 1, 3600), "seconds between the live lines"},
    {"json", NULL, 0, SWITCH(json), "print the summary as JSON, and the live lines on standard error"},
    {"help", NULL, 0, SWITCH(help), "print this"},
};
/* clang-format on */

/* What getopt returns for the first flag, if it has no letter. */
enum { FIRST_CODE = 256 };

static int code_of(const struct flag *flag)
{
    return flag->letter ? flag->letter : FIRST_CODE + (int)(flag - flags);
}

void flags_print_usage(void)
{
    puts("usage: leveret-perf [OPTION]...\n\nLoads a broker, measures it, and checks every message that comes back.\n");
    for (const struct flag *flag = flags; flag < flags + LENGTH(flags); flag++) {
        int width = flag->letter ? printf("  -%c --%s", flag->letter, flag->name) : printf("     --%s", flag->name);
        if (flag->alias)
            width += printf(", %s%s", strlen(flag->alias) > 3 ? "--" : "-", flag->alias);
        printf("%*s %s", MAX(38 - width, 0), "", flag->help);
        if (flag->fallback)
            printf(" (%s)", flag->fallback);
        putchar('\n');
    }
    puts("\nSchemes:");
    target_print_schemes();
}

static bool set_message_flag(struct options *options, const char *value, struct error *err)
{
    if (strcmp(value, "persistent") == 0)
        options->persistent = true;
    else if (strcmp(value, "mandatory") == 0)
        options->mandatory = true;
    else
        return FAIL(err, "--flag takes persistent or mandatory, not '%s'", value);
    return true;
}

static bool set_number(uint64_t *number, const struct flag *flag, const char *value, struct error *err)
{
    *number = NOT_GIVEN;
    return !value || (bytes_to_u64(bytes_of(value), number) && *number >= flag->min && *number <= flag->max) ||
           FAIL(err, "--%s takes a number from %" PRIu64 " to %" PRIu64 ", not '%s'", flag->name, flag->min, flag->max,
                value);
}

static bool set_flag(struct options *options, const struct flag *flag, const char *value, struct error *err)
{
    void *field = (char *)options + flag->field;
    if (flag->kind == FLAG_NUMBER)
        return set_number(field, flag, value, err);
    if (flag->kind == FLAG_SWITCH) {
        *(bool *)field = true;
        return true;
    }
    assert(value);
    if (flag->kind == FLAG_OF_MESSAGES)
        return set_message_flag(options, value, err);
    *(const char **)field = value;
    return strlen(value) <= flag->max || FAIL(err, "--%s takes at most %" PRIu64 " bytes", flag->name, flag->max);
}

static const struct flag *find_flag(int code)
{
    /* -u is the queue in PerfTest and the URI in Stream PerfTest, and -H is PerfTest's list of URIs. */
    if ((code == 'u' && strstr(optarg, "://")) || code == 'H')
        code = 'h';
    /* Without a URI, -h asks for help. */
    bool is_help = code == '?' && optopt == 'h';
    for (const struct flag *flag = flags; flag < flags + LENGTH(flags); flag++)
        if (is_help ? strcmp(flag->name, "help") == 0 : code_of(flag) == code)
            return flag;
    return NULL;
}

bool flags_parse(struct options *options, int argc, char **argv, struct error *err)
{
    struct option names[2 * LENGTH(flags) + 1] = {0}, *name = names;
    char letters[2 * LENGTH(flags) + 3] = "H:", *end = letters + 2;
    for (const struct flag *flag = flags; flag < flags + LENGTH(flags); flag++) {
        bool has_value = flag->kind != FLAG_SWITCH;
        *name++ = (struct option){flag->name, has_value, NULL, code_of(flag)};
        if (flag->alias)
            *name++ = (struct option){flag->alias, has_value, NULL, code_of(flag)};
        if (flag->letter)
            end += sprintf(end, "%c%s", flag->letter, has_value ? ":" : "");
        if ((flag->fallback || flag->kind == FLAG_NUMBER) && !set_flag(options, flag, flag->fallback, err))
            return false;
    }
    opterr = 0;
    for (int code; (code = getopt_long_only(argc, argv, letters, names, NULL)) != -1;) {
        const struct flag *flag = find_flag(code);
        if (!flag)
            return FAIL(err, "'%s' is unknown, or lacks its value; see --help", argv[optind - 1]);
        if (!set_flag(options, flag, optarg, err))
            return false;
    }
    return optind == argc || FAIL(err, "'%s' is not an option; see --help", argv[optind]);
}
