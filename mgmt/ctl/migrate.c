/* `migrate` and its subcommands. */
#include <unistd.h>

#include "mgmt/ctl/ctl.h"

enum { STATUS_TRIES = 100, STATUS_PAUSE = 100000 /* Microseconds. */, HTTP_OK = 200 };

/* ---- Printing ---- */

static void print_sentences(const json_t *object, const char *key, const char *heading)
{
    const json_t *sentences = json_object_get(object, key);
    if (json_array_size(sentences))
        printf("\n%s\n", heading);
    for (size_t i = 0; i < json_array_size(sentences); i++)
        printf("  %s\n", json_string_value(json_array_get(sentences, i)));
}

static void print_queues(const json_t *object, const char *key, const char *heading)
{
    const json_t *queues = json_object_get(object, key);
    if (json_array_size(queues))
        printf("\n%s\n", heading);
    for (size_t i = 0; i < json_array_size(queues); i++) {
        const json_t *queue = json_array_get(queues, i);
        const char *remark = text_at(queue, json_object_get(queue, "reason") ? "reason" : "error");
        printf("  '%s' in vhost '%s': %lld message(s)%s%s\n", text_at(queue, "name"), text_at(queue, "vhost"),
               number_at(queue, "left"), *remark ? "; " : "", remark);
    }
}

static void print_report(struct invocation *run, const json_t *report)
{
    if (print_if_structured(run, report))
        return;
    const char *key;
    json_t *count;
    printf("From %s, version %s, these move:\n", text_at(report, "source"), text_at(report, "version"));
    json_object_foreach (json_object_get(report, "will_move"), key, count)
        printf("  %lld %s\n", json_integer_value(count), key);
    print_queues(report, "left_alone", "The messages of these queues are left alone, unless --queues names them:");
    print_sentences(report, "unsupported", "Leveret refuses these definitions:");
    print_sentences(report, "lacks", "Leveret lacks these:");
    print_sentences(report, "warnings", "Warnings:");
    print_sentences(report, "obstacles", "A migration cannot start, because:");
}

static void print_status(struct invocation *run, const json_t *status)
{
    if (print_if_structured(run, status))
        return;
    printf("Migration from %s: %s\nMoved: %lld messages, now %lld a second\n", text_at(status, "source"),
           text_at(status, "state"), number_at(status, "moved"), number_at(status, "rate"));
    if (json_object_get(status, "left"))
        printf("Left: %lld messages\n", number_at(status, "left"));
    if (json_object_get(status, "seconds_left"))
        printf("Time left: %lld s\n", number_at(status, "seconds_left"));
    if (*text_at(status, "error"))
        printf("Error: %s\n", text_at(status, "error"));
    print_queues(status, "queues", "Still to be moved:");
    print_queues(status, "left_alone", "Left alone on the old broker:");
    print_sentences(status, "left_out", "Left out of the definitions:");
    print_sentences(status, "waits_for", "It finishes when none of these holds:");
}

/* ---- Requests ---- */

/* While a migration moves to another node, or restarts, no node lists it. */
static const json_t *get_status(struct invocation *run, unsigned tries)
{
    for (;; usleep(STATUS_PAUSE)) {
        struct response answer = request_raw(run, "GET migration", NULL, BYTES(""));
        if (answer.status == HTTP_OK)
            return answer.body;
        if (--tries == 0)
            fail(run, EX_UNAVAILABLE, "no running node has a migration");
    }
}

static const json_t *send_settings(struct invocation *run, const char *target)
{
    static const char *const options[][2] = {{"amqp-port", "amqp_port"},
                                             {"amqp-url", "amqp_url"},
                                             {"stream-port", "stream_port"},
                                             {"stream-url", "stream_url"},
                                             {"skip-unsupported", "skip_unsupported"}};
    json_t *settings = retain_json(run, json_object());
    document_set_string(settings, "url", run->arguments[1]);
    for (size_t i = 0; i < LENGTH(options); i++)
        if (option_text(run, options[i][0]))
            document_set_string(settings, options[i][1], option_text(run, options[i][0]));
    if (option_text(run, "queues"))
        json_object_set_new(settings, "queues", document_words(bytes_of(option_text(run, "queues")), ','));
    return request_json(run, target, settings).body;
}

static bool has_begun(struct invocation *run)
{
    const json_t *status = get_status(run, STATUS_TRIES);
    if (text_is(status, "state", "starting") && *text_at(status, "error"))
        fail(run, EX_UNAVAILABLE, "%s\nIt keeps trying; see 'migrate status'.", text_at(status, "error"));
    return !text_is(status, "state", "starting") && !text_is(status, "state", "finished");
}

static bool has_finished(struct invocation *run)
{
    /* It is a copy, since each status is freed before the next is fetched. */
    static char shown[1024];
    const json_t *status = get_status(run, STATUS_TRIES);
    const char *reason = json_string_value(json_array_get(json_object_get(status, "waits_for"), 0));
    if (reason && strncmp(reason, shown, sizeof shown - 1) != 0 && !run->quiet && run->formatter == FORMATTER_TABLE) {
        printf("Waiting: %s\n", reason);
        fflush(stdout);
        snprintf(shown, sizeof shown, "%s", reason);
    }
    return text_is(status, "state", "finished");
}

static void check(struct invocation *run)
{
    print_report(run, send_settings(run, "POST migration/check"));
}

static void start(struct invocation *run)
{
    const json_t *report = send_settings(run, "PUT migration");
    if (!await_condition(run, has_begun))
        fail(run, EX_TEMPFAIL, "the definitions have not been imported yet; see 'migrate status'");
    print_report(run, report);
    print_banner(run, "\nThe definitions are imported, and the queues are being drained. See 'migrate status'.");
}

static void status(struct invocation *run)
{
    print_status(run, get_status(run, STATUS_TRIES / 10));
}

static void finish(struct invocation *run)
{
    request(run, "POST migration/finish", NULL, NULL);
    bool is_finished = await_condition(run, has_finished);
    status(run);
    if (!is_finished)
        fail(run, EX_TEMPFAIL, "the migration has not finished yet, and does so by itself when it can");
}

static void cancel(struct invocation *run)
{
    request(run, "DELETE migration", NULL, NULL);
    print_done(run, "The migration has stopped. What has been moved stays here.");
}

void run_migrate(struct invocation *run)
{
    static const char *const words[] = {"check", "start", "status", "finish", "cancel", NULL};
    static ctl_action *const actions[] = {check, start, status, finish, cancel};
    int index = bytes_find_word(words, bytes_of(run->arguments[0]));
    if (index < 0 || (run->argument_count == 2) != (actions[index] == check || actions[index] == start))
        fail_usage(run, "give check or start with the old broker's URL, or else status, finish or cancel");
    actions[index](run);
}
