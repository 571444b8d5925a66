#include "options.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/percent.h"
#include "driver.h"
#include "payload.h"

enum flag_kind { FLAG_SWITCH, FLAG_TEXT, FLAG_NUMBER };

struct flag {
    const char *name;
    char letter;
    enum flag_kind kind;
    size_t field;
    const char *fallback;
    uint64_t min, max;
    const char *help;
};

#define SWITCH(field) FLAG_SWITCH, offsetof(struct options, field), NULL, 0, 0
#define TEXT(field, fallback) FLAG_TEXT, offsetof(struct options, field), fallback, 0, 0
#define NUMBER(field, fallback, min, max) FLAG_NUMBER, offsetof(struct options, field), fallback, min, max

static const struct flag flags[] = {
    {"uris", 'u', TEXT(uri, "rabbitmq-stream://localhost"), "SCHEME://[USER:PASSWORD@]HOST[:PORT][/VHOST]"},
    {"ca-file", 0, TEXT(ca_file, NULL), "authorities to trust for a +tls scheme, instead of the system's"},
    {"streams", 0, TEXT(stream, "stream"), "the stream, which producers create if it is missing"},
    {"max-length-bytes", 0, TEXT(max_length_bytes, NULL), "its retention, in bytes"},
    {"stream-max-segment-size-bytes", 0, TEXT(segment_bytes, NULL), "its segment size"},
    {"delete-streams", 0, SWITCH(delete_stream), "delete it at the end"},
    {"producers", 'x', NUMBER(producers, "1", 0, 1000), "each has a connection and a thread"},
    {"consumers", 'y', NUMBER(consumers, "1", 0, 1000), "likewise, and each reads every message"},
    {"size", 's', NUMBER(size, "100", PAYLOAD_MIN, PAYLOAD_MAX), "bytes in a body"},
    {"rate", 'r', NUMBER(rate, "0", 0, 1000000000), "messages a second from each producer; 0 is no limit"},
    {"confirms", 'c', NUMBER(confirms, "10000", 1, 10000000), "unconfirmed messages for each producer"},
    {"batch-size", 'b', NUMBER(batch_size, "100", 1, UINT16_MAX), "messages in a frame, at most"},
    {"initial-credits", 0, NUMBER(credits, "50", 1, INT16_MAX), "chunks on their way to each consumer"},
    {"offset", 'o', TEXT(offset, "next"), "where consumers start: first, last, next or a number"},
    {"count-only", 0, SWITCH(count_only), "with no producers: count messages, and check only their offsets"},
    {"time", 'z', NUMBER(seconds, "0", 0, UINT32_MAX), "seconds to run; 0 is no limit"},
    {"pmessages", 'C', NUMBER(producer_messages, "0", 0, INT64_MAX), "messages from each producer; 0 is no limit"},
    {"cmessages", 'D', NUMBER(consumer_messages, "0", 0, INT64_MAX), "messages for each consumer; 0 is no limit"},
    {"interval", 'i', NUMBER(interval, "1", 1, 3600), "seconds between the live lines"},
    {"json", 0, SWITCH(json), "print the summary as JSON, and the live lines on standard error"},
    {"help", 'h', SWITCH(help), "print this"},
};

static const struct driver *const drivers[] = {&stream_driver};

/* What getopt_long() returns for the first flag, if it has no letter. */
enum { FIRST_CODE = 256 };

static int code_of(const struct flag *flag)
{
    return flag->letter ? flag->letter : FIRST_CODE + (int)(flag - flags);
}

void options_print_usage(void)
{
    puts("usage: leveret-perf [OPTION]...\n\nLoads a broker, measures it, and checks every message that comes back.\n");
    for (const struct flag *flag = flags; flag < flags + LENGTH(flags); flag++) {
        printf("  %c%c --%-30s %s", flag->letter ? '-' : ' ', flag->letter ? flag->letter : ' ', flag->name,
               flag->help);
        if (flag->fallback)
            printf(" (%s)", flag->fallback);
        putchar('\n');
    }
    puts("\nSchemes:");
    for (size_t i = 0; i < LENGTH(drivers); i++)
        printf("  %s, %s\n", drivers[i]->scheme, drivers[i]->tls_scheme);
}

static bool set_flag(struct options *options, const struct flag *flag, const char *value, struct error *err)
{
    void *field = (char *)options + flag->field;
    uint64_t number;
    if (flag->kind == FLAG_SWITCH)
        *(bool *)field = true;
    else if (flag->kind == FLAG_TEXT)
        *(const char **)field = value;
    else if (bytes_to_u64(bytes_of(value), &number) && number >= flag->min && number <= flag->max)
        *(uint64_t *)field = number;
    else
        return FAIL(err, "--%s takes a number from %" PRIu64 " to %" PRIu64 ", not '%s'", flag->name, flag->min,
                    flag->max, value);
    return true;
}

static bool parse_flags(struct options *options, int argc, char **argv, struct error *err)
{
    struct option names[LENGTH(flags) + 1] = {0};
    char letters[2 * LENGTH(flags) + 1] = "", *end = letters;
    for (size_t i = 0; i < LENGTH(flags); i++) {
        names[i] = (struct option){flags[i].name, flags[i].kind != FLAG_SWITCH, NULL, code_of(&flags[i])};
        if (flags[i].letter)
            end += sprintf(end, "%c%s", flags[i].letter, names[i].has_arg ? ":" : "");
        if (flags[i].fallback && !set_flag(options, &flags[i], flags[i].fallback, err))
            return false;
    }
    opterr = 0;
    for (int code; (code = getopt_long(argc, argv, letters, names, NULL)) != -1;) {
        size_t i = 0;
        while (i < LENGTH(flags) && code_of(&flags[i]) != code)
            i++;
        if (i == LENGTH(flags))
            return FAIL(err, "'%s' is unknown, or lacks its value; see --help", argv[optind - 1]);
        if (!set_flag(options, &flags[i], optarg, err))
            return false;
    }
    return optind == argc || FAIL(err, "'%s' is not an option; see --help", argv[optind]);
}

static bool set_part(char part[NAME_CAPACITY], struct bytes text, const char *fallback)
{
    uint8_t space[NAME_CAPACITY - 1];
    struct bytes decoded;
    if (!percent_decode(text.size ? text : bytes_of(fallback), space, sizeof space, &decoded))
        return false;
    snprintf(part, NAME_CAPACITY, "%.*s", BYTES_ARGS(decoded));
    return true;
}

static struct bytes take_host(struct bytes *address)
{
    if (!bytes_start_with(*address, BYTES("[")))
        return bytes_take_word(address, ':');
    struct bytes host = bytes_skip(bytes_take_word(address, ']'), 1);
    bytes_take_word(address, ':');
    return host;
}

static bool parse_uri(struct target *target, const char *uri, struct error *err)
{
    struct bytes rest = bytes_of(uri), scheme = bytes_take_word(&rest, ':');
    for (size_t i = 0; i < LENGTH(drivers) && !target->driver; i++) {
        target->tls = bytes_equal(scheme, bytes_of(drivers[i]->tls_scheme));
        if (target->tls || bytes_equal(scheme, bytes_of(drivers[i]->scheme)))
            target->driver = drivers[i];
    }
    if (!target->driver || !bytes_start_with(rest, BYTES("//")))
        return FAIL(err, "the URI begins with no known scheme; see --help");

    rest = bytes_skip(rest, 2);
    struct bytes address = bytes_take_word(&rest, '/'), login = {0};
    if (address.size && memchr(address.data, '@', address.size))
        login = bytes_take_word(&address, '@');
    struct bytes user = bytes_take_word(&login, ':'), host = take_host(&address);
    bool valid = set_part(target->user, user, "guest") && set_part(target->password, login, "guest") &&
                 set_part(target->host, host, "localhost") && set_part(target->vhost, rest, "/") &&
                 set_part(target->port, address, target->tls ? target->driver->tls_port : target->driver->port);
    return valid || FAIL(err, "a part of the URI is too long, or has a broken escape");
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

bool options_parse(struct options *options, int argc, char **argv, struct error *err)
{
    *options = (struct options){0};
    if (!parse_flags(options, argc, argv, err))
        return false;
    for (const struct flag *flag = flags; flag < flags + LENGTH(flags); flag++) {
        const char *text = flag->kind == FLAG_TEXT ? *(const char **)(void *)((char *)options + flag->field) : NULL;
        if (text && strlen(text) > INT16_MAX)
            return FAIL(err, "the value of --%s is too long", flag->name);
    }
    if (options->count_only && options->producers)
        return FAIL(err, "--count-only needs --producers 0");
    return parse_uri(&options->target, options->uri, err) && parse_offset(options, err);
}
