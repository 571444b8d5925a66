#include "support/dead_letter.h"

#include <inttypes.h>

#include "support/check.h"
#include "support/table.h"

amqp_table_t dead_letter_arguments(const struct queue *target, amqp_table_t arguments)
{
    arguments = table_with(arguments, "x-dead-letter-exchange", STRING(""));
    return table_with(arguments, "x-dead-letter-routing-key", STRING(target->name));
}

struct dead_letter_route dead_letter_route(struct channel *channel, enum queue_type type, amqp_table_t arguments)
{
    const struct queue *target = queue_create(channel, CLASSIC);
    return (struct dead_letter_route){queue_create_with(channel, type, dead_letter_arguments(target, arguments)),
                                      target};
}

static amqp_array_t deaths_of(const struct message *message)
{
    return table_get(message->headers, "x-death", AMQP_FIELD_KIND_ARRAY).value.array;
}

amqp_table_t death_entry(const struct message *message, int number)
{
    amqp_array_t deaths = deaths_of(message);
    CHECK(number < deaths.num_entries);
    CHECK_EQUAL(deaths.entries[number].kind, AMQP_FIELD_KIND_TABLE);
    return deaths.entries[number].value.table;
}

const char *death_history(const struct message *message)
{
    const char *history = "";
    for (int i = 0; i < deaths_of(message).num_entries; i++) {
        amqp_table_t entry = death_entry(message, i);
        history = text_append(history, text_format("%s*%" PRId64 "@%s", table_get_string(entry, "reason"),
                                                   table_get_long(entry, "count"), table_get_string(entry, "queue")));
    }
    return history;
}

const struct message *expect_dead(struct channel *channel, struct dead_letter_route route, const char *bodies,
                                  const char *reason)
{
    const struct message *message = NULL;
    for (const char **body = text_words(bodies); *body; body++) {
        message = message_await(channel, route.target);
        message_ack(channel, message);
        CHECK_TEXT(message->body, *body);
        CHECK_TEXT(death_history(message), text_format("%s*1@%s", reason, route.source->name));
    }
    return message;
}
