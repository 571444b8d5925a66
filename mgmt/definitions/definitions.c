/* Reads definitions, as RabbitMQ 3 and 4 and we export them, into an import. */

#include "bridges/definition.h"
#include "broker/ops/import.h"
#include "broker/topology/topology.h"
#include "core/base/file.h"
#include "core/base/logger.h"
#include "mgmt/api/dry_run.h"
#include "mgmt/definitions/entity.h"
#include "mgmt/definitions/login_check.h"
#include "mgmt/http/routes.h"

enum { WARNINGS_MAX = 1000 };

struct definitions_reader {
    struct import import;
    struct bytes vhost;   /* NULL data, unless all entries are for this one. */
    struct bytes creator; /* The user who imports; NULL data for the operator. */
    const char *hashing_algorithm;
    json_t *warnings;
    size_t warning_count;
    struct bytes vhost_in_file; /* With `vhost`: the first that an entry names. */
    struct dry_run *dry_run;    /* NULL for a real import. */
    struct login_check logins;
    json_t *unsupported; /* For a migration: the entries that are refused are listed here, and left out. */
    bool only_checks;

    /* The entry being read. */
    const char *section;
    size_t index;
    struct fields in;
    struct buffer space;
    bool replaces; /* It overwrites something of the same name. */
};

/* As in "queues[3] 'jobs'". */
static struct label entry_label(const struct definitions_reader *reader)
{
    static const char *const keys[] = {"name", "user", "destination"};
    struct bytes name = {0};
    for (size_t i = 0; i < LENGTH(keys) && name.size == 0; i++)
        name = document_bytes(fields_get(&reader->in, keys[i]));
    struct label label;
    const char *quote = name.size ? "'" : "";
    snprintf(label.text, sizeof label.text, "%s[%zu]%s%s%.*s%s", reader->section, reader->index, name.size ? " " : "",
             quote, (int)MIN(name.size, 100), (const char *)name.data, quote);
    return label;
}

PRINTF_LIKE(2) static void warn(struct definitions_reader *reader, const char *format, ...)
{
    char text[1024];
    FORMAT_ARGUMENTS(text, format);
    if (reader->warning_count++ < WARNINGS_MAX)
        json_array_append_new(reader->warnings, document_text(bytes_of(text)));
}

static struct bytes name_of(struct definitions_reader *reader)
{
    return fields_name(&reader->in, "name", FIELD_REQUIRED);
}

static struct bytes vhost_of(struct definitions_reader *reader)
{
    return reader->vhost.data ? reader->vhost : fields_name(&reader->in, "vhost", FIELD_REQUIRED);
}

/* ---- Entries ---- */

static bool read_user(struct definitions_reader *reader, struct error *err)
{
    struct broker *broker = reader->import.broker;
    struct bytes name = name_of(reader);
    if (!user_read(&reader->in, &broker_options(broker)->passwords, reader->hashing_algorithm, false, &reader->space))
        return false;
    const struct user *current = user_find(broker, name);
    reader->replaces = current != NULL;
    if (reader->dry_run)
        login_check_add(&reader->logins, current, buffer_bytes(&reader->space), bytes_equal(name, reader->creator));
    return import_user(&reader->import, name, buffer_bytes(&reader->space), err);
}

static bool read_vhost(struct definitions_reader *reader, struct error *err)
{
    struct bytes name = name_of(reader);
    /* Releases differ in which members they put into "metadata". */
    json_t *merged = json_copy((json_t *)reader->in.object), *limits = fields_get(&reader->in, "limits");
    json_object_update(merged, fields_get(&reader->in, "metadata"));
    struct fields in = {merged, err, reader->in.failed};
    bool ok = vhost_read(&in, &reader->space) &&
              (!json_is_object(limits) || limits_read(limits, vhost_limits, false, &reader->space, err)) &&
              import_vhost(&reader->import, name, buffer_bytes(&reader->space), PUT_ALWAYS, err);
    json_decref(merged);
    reader->replaces = vhost_find(reader->import.broker, name) != NULL;
    if (!ok || !reader->creator.data || reader->replaces)
        return ok;
    return import_permission(&reader->import, reader->creator, (struct permission_scope){.vhost = name}, FULL_ACCESS,
                             err);
}

static bool read_permission(struct definitions_reader *reader, struct error *err)
{
    bool topic = strcmp(reader->section, "topic_permissions") == 0;
    struct bytes user = fields_name(&reader->in, "user", FIELD_REQUIRED), patterns[ACCESS_COUNT];
    struct permission_scope scope = {vhost_of(reader), topic, BYTES("")};
    if (topic)
        scope.exchange = permission_stored_exchange(fields_name(&reader->in, "exchange", FIELD_REQUIRED));
    const struct user *current = user_find(reader->import.broker, user);
    reader->replaces = current && permission_find(current, scope);
    return permission_read(&reader->in, topic, patterns) &&
           import_permission(&reader->import, user, scope, patterns, err);
}

/* Policy keys for mirrored queues, which RabbitMQ 4 has dropped too. */
static bool is_foreign_key(const char *key)
{
    return bytes_start_with(bytes_of(key), BYTES("ha-"));
}

static bool read_any_policy(struct definitions_reader *reader, struct policy_names names, const json_t *object,
                            struct error *err)
{
    json_t *definition = json_object_get(object, "definition"), *value;
    size_t size_before = json_object_size(definition);
    const char *key;
    void *next;
    json_object_foreach_safe (definition, next, key, value) {
        if (!is_foreign_key(key))
            continue;
        warn(reader, "%s: '%s' has no effect in Leveret, and is left out", entry_label(reader).text, key);
        json_object_del(definition, key);
    }
    if (size_before > 0 && json_object_size(definition) == 0)
        return error_set(err, ERROR_CONFLICT, "no key is left, and other policies may apply in its place");
    struct fields in = fields_of(object, err);
    struct policy_spec spec;
    if (!policy_read(&in, &spec, &reader->space) || !import_policy(&reader->import, names, &spec, err))
        return false;
    reader->replaces = policy_find(reader->import.broker, names) != NULL;
    if (reader->dry_run)
        dry_run_plan(reader->dry_run, names, &spec);
    return true;
}

static bool read_policy(struct definitions_reader *reader, struct error *err)
{
    struct policy_names names = {POLICY_PLAIN, vhost_of(reader), name_of(reader)};
    return !reader->in.failed && read_any_policy(reader, names, reader->in.object, err);
}

static bool store_parameter(struct definitions_reader *reader, struct parameter_names names, struct error *err)
{
    reader->replaces = parameter_find(reader->import.broker, names) != NULL;
    return parameter_read(&reader->in, names, &reader->space) &&
           import_parameter(&reader->import, names, buffer_bytes(&reader->space), BYTES(""), err);
}

/* Only an administrator imports, so the bridge acts as the operator. One that has this value already is left as it is,
 * or else a file that is imported at each start would set off those that are stopped. */
static bool store_bridge(struct definitions_reader *reader, struct parameter_names names, struct error *err)
{
    const struct parameter *old = parameter_find(reader->import.broker, names);
    reader->replaces = old != NULL;
    if (!parameter_read(&reader->in, names, &reader->space))
        return false;
    if (old && bytes_equal(old->value, buffer_bytes(&reader->space)))
        return true;
    struct buffer notes = {0};
    struct error fault;
    if (!definition_prepare(reader->import.broker, names, fields_get(&reader->in, "value"), BYTES(""), &notes,
                            &fault)) {
        warn(reader, "%s is stored but inactive: %s", entry_label(reader).text, fault.text);
        notes.size = 0;
    } else if (reader->unsupported) {
        definition_hold(&notes);
    }
    bool ok = import_parameter(&reader->import, names, buffer_bytes(&reader->space), buffer_bytes(&notes), err);
    buffer_free(&notes);
    return ok;
}

static bool read_parameter(struct definitions_reader *reader, struct error *err)
{
    struct parameter_names names = {vhost_of(reader), fields_name(&reader->in, "component", FIELD_REQUIRED),
                                    name_of(reader)};
    json_t *value = fields_get(&reader->in, "value");
    if (reader->in.failed)
        return false;
    if (bytes_equal(names.component, COMPONENT_OPERATOR_POLICY))
        return read_any_policy(reader, (struct policy_names){POLICY_OPERATOR, names.vhost, names.name}, value, err);
    if (bytes_equal(names.component, COMPONENT_VHOST_LIMITS))
        return limits_read(value, vhost_limits, true, &reader->space, err) &&
               import_vhost(&reader->import, names.vhost, buffer_bytes(&reader->space), PUT_EXISTING, err);
    if (bridge_kind_of(names))
        return store_bridge(reader, names, err);
    warn(reader, "%s is stored but inactive: Leveret has no component '%.*s'", entry_label(reader).text,
         BYTES_ARGS(names.component));
    return store_parameter(reader, names, err);
}

static bool read_global_parameter(struct definitions_reader *reader, struct error *err)
{
    struct parameter_names names = {.name = name_of(reader)};
    /* internal_cluster_id identifies the cluster that the file came from, and the hash another file. */
    return bytes_equal(names.name, BYTES("internal_cluster_id")) ||
           bytes_equal(names.name, PARAMETER_DEFINITIONS_HASH) || store_parameter(reader, names, err);
}

static bool read_exchange(struct definitions_reader *reader, struct error *err)
{
    struct exchange_spec spec = {.name = name_of(reader)};
    struct bytes vhost = vhost_of(reader), type;
    return exchange_read(&reader->in, true, &spec, &type, &reader->space) &&
           import_exchange(&reader->import, vhost, spec, type, err);
}

static bool read_queue(struct definitions_reader *reader, struct error *err)
{
    struct queue_spec spec = {.name = name_of(reader)};
    struct bytes vhost = vhost_of(reader), type = fields_name(&reader->in, "type", "");
    if (!queue_read(&reader->in, true, &spec, &reader->space))
        return false;
    /* rabbitmqctl exports the type separately, and it need not be among the arguments. */
    struct field given;
    struct error unknown;
    if (!table_find(spec.arguments, BYTES("x-queue-type"), &given) && queue_type_find(type, &spec.type, &unknown)) {
        table_add_string(&reader->space, BYTES("x-queue-type"), type);
        spec.arguments = buffer_bytes(&reader->space);
    }
    return import_queue(&reader->import, vhost, spec, err);
}

static bool read_binding(struct definitions_reader *reader, struct error *err)
{
    struct binding_names names;
    struct bytes vhost = vhost_of(reader);
    return binding_read(&reader->in, &names, &reader->space) && import_binding(&reader->import, vhost, names, err);
}

/* ---- The document ---- */

/* Each section refers only to those before it. */
static const struct definitions_section {
    const char *name;
    bool (*read)(struct definitions_reader *reader, struct error *err);
    bool in_vhost;
} sections[] = {
    {"users", read_user, false},
    {"vhosts", read_vhost, false},
    {"permissions", read_permission, false},
    {"topic_permissions", read_permission, false},
    {"global_parameters", read_global_parameter, false},
    {"parameters", read_parameter, true},
    {"policies", read_policy, true},
    {"exchanges", read_exchange, true},
    {"queues", read_queue, true},
    {"bindings", read_binding, true},
};

/* The file of one vhost may go into another, but merging several would mix up queues and policies of the same name. */
static bool check_single_vhost(struct definitions_reader *reader, struct error *err)
{
    struct bytes named = document_bytes(fields_get(&reader->in, "vhost")), first = reader->vhost_in_file;
    if (!reader->vhost.data || named.size == 0 || bytes_equal(named, first))
        return true;
    reader->vhost_in_file = named;
    return first.size == 0 ||
           error_set(err, ERROR_INVALID,
                     "the file has several vhosts ('%.*s' and '%.*s'); import it into the whole broker",
                     BYTES_ARGS(first), BYTES_ARGS(named));
}

static void count_section(struct definitions_reader *reader, size_t count, size_t replaced)
{
    if (reader->dry_run && count)
        json_array_append_new(json_object_get(dry_run_report(reader->dry_run), "sections"),
                              json_pack("{ss sI sI}", "name", reader->section, "count", (json_int_t)count, "replaced",
                                        (json_int_t)replaced));
}

static bool read_section(struct definitions_reader *reader, const struct definitions_section *section,
                         const json_t *entries, struct error *err)
{
    if (entries && !json_is_null(entries) && !json_is_array(entries))
        return error_set(err, ERROR_INVALID, "'%s' must be an array", section->name);
    if (reader->vhost.data && !section->in_vhost && json_array_size(entries)) {
        warn(reader, "'%s' is no part of a vhost, and is left out", section->name);
        return true;
    }
    reader->section = section->name;
    size_t count = 0, replaced = 0;
    for (reader->index = 0; reader->index < json_array_size(entries); reader->index++) {
        struct error cause;
        reader->in = fields_of(json_array_get(entries, reader->index), &cause);
        reader->space.size = 0;
        reader->replaces = false;
        if (!reader->in.failed && check_single_vhost(reader, &cause) && section->read(reader, &cause)) {
            count++;
            replaced += reader->replaces;
            continue;
        }
        if (cause.code == ERROR_CONFLICT)
            warn(reader, "%s is left out: %s", entry_label(reader).text, cause.text);
        else if (!reader->unsupported)
            return error_set(err, ERROR_INVALID, "%s: %s", entry_label(reader).text, cause.text);
        else if (json_array_size(reader->unsupported) < WARNINGS_MAX)
            json_array_append_new(reader->unsupported, json_sprintf("%s: %s", entry_label(reader).text, cause.text));
    }
    count_section(reader, count, replaced);
    return true;
}

static void warn_of_unknown_sections(struct definitions_reader *reader, json_t *document)
{
    const char *key;
    json_t *value;
    json_object_foreach (document, key, value) {
        size_t i = 0;
        while (i < LENGTH(sections) && strcmp(key, sections[i].name) != 0)
            i++;
        if (i == LENGTH(sections) && json_is_object(json_array_get(value, 0)))
            warn(reader, "'%s' is no known section, and is left out", key);
    }
}

/* Before 3.6 there was only MD5, so the files do not say so. */
static const char *default_algorithm(const json_t *document)
{
    struct bytes version = document_bytes(json_object_get(document, "rabbit_version"));
    uint64_t major, minor;
    bool is_old = bytes_to_u64(bytes_take_word(&version, '.'), &major) &&
                  bytes_to_u64(bytes_take_word(&version, '.'), &minor) && (major < 3 || (major == 3 && minor < 6));
    return is_old ? "rabbit_password_hashing_md5" : "";
}

/* A site that had deleted guest does not expect it after the move. Other tools expect no answer but 204. */
static void warn_of_guest(struct definitions_reader *reader)
{
    static const char text[] = "the user guest is not in the file, but exists here with its default password";
    if (reader->import.users.count == 0 || hash_find(&reader->import.users, BYTES("guest")) ||
        !user_check_password(user_find(reader->import.broker, BYTES("guest")), BYTES("guest")))
        return;
    if (reader->creator.data && reader->warning_count == 0 && !reader->dry_run)
        logger_warning("definitions: %s", text);
    else
        warn(reader, "%s", text);
}

static void submit(struct definitions_reader *reader, struct request *request)
{
    for (size_t i = 0; i < json_array_size(reader->warnings); i++)
        logger_warning("definitions: %s", json_string_value(json_array_get(reader->warnings, i)));
    import_submit(&reader->import, request);
}

/* Takes over the document. Returns the warnings if it is valid, and otherwise NULL. Unless this is a dry run, it has
 * then logged them and started the request. `reader` gives the vhost, the creator and the dry run. */
static json_t *import_document(struct broker *broker, json_t *document, struct definitions_reader reader,
                               struct request *request)
{
    reader.hashing_algorithm = default_algorithm(document);
    reader.warnings = json_array();
    import_init(&reader.import, broker);
    bool ok = document && !fields_of(document, &request->err).failed;
    for (size_t i = 0; ok && i < LENGTH(sections); i++)
        ok = read_section(&reader, &sections[i], json_object_get(document, sections[i].name), &request->err);
    warn_of_unknown_sections(&reader, document);
    if (ok)
        warn_of_guest(&reader);
    if (reader.warning_count > WARNINGS_MAX)
        json_array_append_new(reader.warnings, json_sprintf("and %zu more", reader.warning_count - WARNINGS_MAX));
    if (!ok)
        json_decref(reader.warnings);
    else if (reader.dry_run)
        login_check_report(&reader.logins, &reader.import, dry_run_report(reader.dry_run));
    else if (!reader.only_checks)
        submit(&reader, request);
    import_free(&reader.import);
    buffer_free(&reader.space);
    json_decref(document);
    return ok ? reader.warnings : NULL;
}

static json_t *parse_file(const char *path, struct error *err)
{
    struct buffer text = {0};
    bool was_read = file_read(&text, path, DOCUMENT_SIZE_MAX, err);
    json_t *document = was_read ? document_parse(buffer_bytes(&text), err) : NULL;
    if (was_read && !document)
        error_format(err, err->code, "%s: %s", path, err->text);
    buffer_free(&text);
    return document;
}

bool mgmt_load_definitions(struct mgmt *mgmt, const char *path, struct request *request)
{
    json_t *document = parse_file(path, &request->err);
    if (!document)
        return false;
    json_t *warnings = import_document(mgmt->broker, document, (struct definitions_reader){0}, request);
    json_decref(warnings);
    return warnings || error_set(&request->err, request->err.code, "%s: %s", path, request->err.text);
}

json_t *mgmt_import_migrated(struct broker *broker, json_t *definitions, struct request *request)
{
    struct request unused = {0};
    struct definitions_reader reader = {.unsupported = json_array(), .only_checks = !request};
    json_t *warnings = import_document(broker, definitions, reader, request ? request : &unused);
    json_t *findings = warnings ? json_pack("{so sO}", "warnings", warnings, "unsupported", reader.unsupported) : NULL;
    json_decref(reader.unsupported);
    return findings;
}

/* ---- Over HTTP ---- */

static const uint8_t *find_part_name(struct bytes body)
{
    static const char *const spellings[] = {" name=\"file\"", ";name=\"file\"", " name=file;",
                                            " name=file\r",   ";name=file;",    ";name=file\r"};
    const uint8_t *found = NULL;
    for (size_t i = 0; i < LENGTH(spellings) && body.size && !found; i++)
        found = memmem(body.data, body.size, spellings[i], strlen(spellings[i]));
    return found;
}

/* The part named "file" of a form, as a browser or `curl -F` sends it; else the whole body. */
static struct bytes find_upload(struct api_call *call)
{
    const char *type = http_header(call->http, "Content-Type");
    struct bytes body = call->http->body, rest = body;
    if (!type || !bytes_start_with(bytes_of(type), BYTES("multipart/form-data")))
        return body;
    struct bytes boundary = bytes_take_word(&rest, '\r');
    const uint8_t *name = find_part_name(body), *end = body.data + body.size;
    const uint8_t *gap = name ? memmem(name, (size_t)(end - name), "\r\n\r\n", 4) : NULL;
    const uint8_t *stop = gap ? memmem(gap + 4, (size_t)(end - gap - 4), boundary.data, boundary.size) : NULL;
    return stop ? (struct bytes){gap + 4, (size_t)(stop - gap - 4)} : body;
}

static void reply_with_warnings(struct api_call *call)
{
    if (call->request.count)
        json_array_append_new(call->body, json_sprintf("entries left out, as another change came first: %" PRIu64
                                                       "; see this node's log",
                                                       call->request.count));
    if (json_array_size(call->body))
        api_reply(call, STATUS_OK, json_pack("{sO}", "warnings", call->body));
    else
        api_reply(call, STATUS_NO_CONTENT, NULL);
}

/* The checks hold only for a topology that has no change waiting. */
void api_import(struct api_call *call)
{
    enum { TRIES_MAX = 8 };
    if (topology_is_behind(broker_topology(call->broker)) && call->request.count++ < TRIES_MAX) {
        topology_catch_up(broker_topology(call->broker), &call->request);
        api_await(call, true, STATUS_NO_CONTENT, api_import);
        return;
    }
    if (!call->client.principal) {
        api_reply_error(call, STATUS_UNAUTHORIZED, "not_authorised",
                        "the user or the vhost was deleted while the import waited");
        return;
    }
    struct definitions_reader reader = {.vhost = api_part(call, PART_VHOST)};
    if (!dry_run_begin(call, &reader.dry_run))
        return;
    if (reader.dry_run)
        json_object_set_new(dry_run_report(reader.dry_run), "sections", json_array());
    if (principal_is_internal(call->client.principal))
        reader.creator = call->view.user;
    json_t *document = document_parse(find_upload(call), &call->request.err);
    call->body = import_document(call->broker, document, reader, &call->request);
    if (!call->body || !reader.dry_run) {
        api_await(call, call->body != NULL, STATUS_NO_CONTENT, reply_with_warnings);
        return;
    }
    json_object_set(dry_run_report(reader.dry_run), "warnings", call->body);
    dry_run_finish(reader.dry_run);
}
