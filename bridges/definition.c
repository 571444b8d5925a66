#include "bridges/definition.h"

#include "bridges/federation/federation.h"
#include "bridges/migration/migration.h"
#include "bridges/mirror/mirror.h"
#include "bridges/shovel/shovel.h"
#include "bridges/uri.h"
#include "broker/apply/describe.h"
#include "broker/auth/user.h"
#include "broker/topology/topology.h"

static const struct bridge_kind *const kinds[] = {&shovel_kind, &upstream_kind, &upstream_set_kind, &mirror_kind,
                                                  &migration_kind};

const struct bridge_kind *bridge_kind_of(struct parameter_names names)
{
    for (size_t i = 0; i < LENGTH(kinds); i++)
        if (bytes_equal(names.component, bytes_of(kinds[i]->component)) &&
            kinds[i]->is_global == (names.vhost.size == 0))
            return kinds[i];
    return NULL;
}

/* ---- Setting one ---- */

static bool check_version(struct broker *broker, struct bytes feature, struct error *err)
{
    return settings_check_version(feature, FEATURE_VERSION_2, broker_cluster(broker)->mesh.feature_version, err);
}

bool definition_prepare(struct broker *broker, struct parameter_names names, const json_t *value, struct bytes user,
                        struct buffer *notes, struct error *err)
{
    struct fields in = {value, err, false};
    if (!check_version(broker, names.component, err))
        return false;
    bridge_kind_of(names)->check(&in, (struct author){broker, user});
    table_add_string(notes, NOTE_OWNER, user);
    table_add_u64(notes, NOTE_HELD, FIELD_INT64, 0);
    return !in.failed;
}

void definition_hold(struct buffer *notes)
{
    notes->size = 0;
    table_add_string(notes, NOTE_OWNER, BYTES(""));
    table_add_u64(notes, NOTE_HELD, FIELD_INT64, 1);
}

void definition_check_keys(struct fields *in, const char *known)
{
    const char *key;
    json_t *value;
    if (!json_is_object(in->object))
        fields_refuse(in, "value", "an object");
    json_object_foreach ((json_t *)in->object, key, value)
        if (!in->failed && !bytes_has_word(bytes_of(known), ' ', bytes_of(key)))
            in->failed = !error_set(in->err, ERROR_INVALID, "'%.100s' is not a known key", key);
}

/* "on-publish" is served as "on-confirm", which differs only in losing nothing. */
bool definition_read_no_ack(struct fields *in)
{
    static const char *const modes[] = {"on-confirm", "on-publish", "no-ack", NULL};
    return fields_optional_word(in, "ack-mode", modes) == 2;
}

uint64_t definition_read_reconnect_delay(struct fields *in)
{
    const json_t *given = fields_get(in, "reconnect-delay");
    double seconds = json_is_real(given) ? json_real_value(given) : (double)fields_count(in, "reconnect-delay", 5);
    if (seconds < 0 || seconds > INT32_MAX)
        fields_refuse(in, "reconnect-delay", "a number of seconds");
    return in->failed ? 0 : (uint64_t)(seconds * 1000);
}

uint16_t definition_read_prefetch(struct fields *in, const char *key)
{
    uint64_t count = fields_count(in, key, 1000);
    return (uint16_t)MIN(count, UINT16_MAX);
}

void definition_check_local(struct fields *in, const struct ring *uris, struct author author)
{
    const struct user *user = user_find(author.broker, author.user);
    RING_EACH (uri, uris, const struct uri)
        if (!in->failed && author.user.size && uri_is_local(uri) &&
            !(user && permission_find(user, (struct permission_scope){.vhost = uri->vhost})))
            in->failed = !error_set(in->err, ERROR_INVALID, "user '%.*s' may not connect to vhost '%.*s'",
                                    BYTES_ARGS(author.user), BYTES_ARGS(uri->vhost));
}

/* ---- Reading its notes ---- */

struct parameter_names definition_names(struct definition definition)
{
    return (struct parameter_names){definition.vhost ? definition.vhost->name : BYTES(""),
                                    definition.parameter->component, definition.parameter->name};
}

static bool has_owner(struct definition definition)
{
    return table_find(definition.parameter->notes, NOTE_OWNER, &(struct field){0});
}

const char *definition_why_stopped(struct definition definition)
{
    if (!has_owner(definition))
        return "it was stored as inactive; set it again or restart it";
    return definition_number(definition, NOTE_HELD) ? "it waits for the migration to finish" : NULL;
}

bool definition_is_here(struct broker *broker, struct definition definition)
{
    return definition_why_stopped(definition) ? broker_topology(broker)->replica.serving
                                              : definition_number(definition, NOTE_NODE) == nodes_own_id(broker);
}

uint64_t definition_revision(struct definition definition)
{
    uint32_t content =
        bytes_crc32(bytes_crc32(0, definition.parameter->value), table_string(definition.parameter->notes, NOTE_OWNER));
    return (definition_number(definition, NOTE_RESTARTS) * 2 + !definition_why_stopped(definition)) << 32 | content;
}

/* ---- Changing them ---- */

static bool submit(struct broker *broker, enum command_kind kind, struct definition definition, struct bytes notes,
                   struct request *request)
{
    struct command command = parameter_command(kind, definition_names(definition), BYTES(""));
    command.flags = FLAG_IF_EXISTING;
    command.parameter.notes = notes;
    command.parameter.checksum = bytes_crc32(0, definition.parameter->value);
    return topology_submit(broker, command, request);
}

bool definition_note(struct broker *broker, struct definition definition, struct bytes notes, struct request *request)
{
    return submit(broker, COMMAND_PUT_PARAMETER, definition, notes, request);
}

bool definition_remove(struct broker *broker, struct definition definition, struct request *request)
{
    return submit(broker, COMMAND_CLEAR_PARAMETER, definition, BYTES(""), request);
}

bool definition_note_number(struct broker *broker, struct definition definition, struct bytes key, uint64_t number,
                            struct request *request)
{
    struct buffer notes = {0};
    table_add_u64(&notes, key, FIELD_INT64, number);
    definition_note(broker, definition, buffer_bytes(&notes), request);
    buffer_free(&notes);
    return true;
}

bool definition_restart(struct broker *broker, struct definition definition, struct bytes user, struct request *request)
{
    struct buffer notes = {0};
    json_t *value = document_parse(definition.parameter->value, &request->err);
    bool ok = true;
    if (has_owner(definition))
        table_add_u64(&notes, NOTE_HELD, FIELD_INT64, 0);
    else
        ok = definition_prepare(broker, definition_names(definition), value, user, &notes, &request->err);
    table_add_u64(&notes, NOTE_RESTARTS, FIELD_INT64, definition_number(definition, NOTE_RESTARTS) + 1);
    ok = ok && definition_note(broker, definition, buffer_bytes(&notes), request);
    json_decref(value);
    buffer_free(&notes);
    return ok;
}
