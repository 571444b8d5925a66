/* What a client can ask over a management link: queues, exchanges, bindings, and a new token. */
#include <inttypes.h>

#include "broker/model/nodes.h"
#include "broker/model/placement.h"
#include "broker/ops/operations.h"
#include "core/base/logger.h"
#include "core/message/table.h"
#include "protocols/amqp10/management.h"

/* A request, taken apart. */
struct route_input {
    struct bytes segment, query; /* Still percent-encoded. */
    struct amqp10_value body;
    struct bytes fields; /* The body's map, as a field table. */
};

struct management_route {
    const char *method, *collection;
    const char *suffix; /* NULL for the collection itself. Otherwise what follows the next segment. */
    const char *keys;   /* That its body may have, each with the letter of its field type, or NULL if it has no map. */
    /* Completes the request, or returns false with its error. */
    bool (*start)(struct management_call *call, const struct route_input *input, struct request *request);
    /* Writes the body of a success. NULL if there is none. */
    void (*describe)(struct management_call *call, struct list_writer *body);
    enum management_status success, invalid, not_found;
};

static struct client *client_of(const struct management_call *call)
{
    return amqp10_client(call->link.session);
}

static bool flag_of(struct bytes fields, const char *key, bool fallback)
{
    struct field field;
    return table_find(fields, bytes_of(key), &field) ? field_is_true(field) : fallback;
}

static struct bytes arguments_of(struct bytes fields)
{
    struct field field;
    return table_find(fields, BYTES("arguments"), &field) ? field.value : BYTES("");
}

static bool take_name(struct management_call *call, const struct route_input *input, struct error *err)
{
    struct name *name = &call->name;
    call->status = MANAGEMENT_BAD_REQUEST;
    if (!amqp10_decode_name(name, input->segment))
        return error_set(err, ERROR_SYNTAX, "a name must be percent-encoded, and have at most 255 bytes");
    if (name_clean(name_bytes(name)).size != name->size)
        return error_set(err, ERROR_SYNTAX, "Bad name: line feed and carriage return characters not allowed");
    call->status = 0;
    return true;
}

/* The operations refuse these names too, but as they refuse a missing permission. */
static bool check_not_reserved(struct management_call *call, const char *kind, struct error *err)
{
    struct bytes name = name_bytes(&call->name);
    if (name.size && !bytes_start_with(name, RESERVED_PREFIX))
        return true;
    call->status = MANAGEMENT_FORBIDDEN;
    if (name.size == 0)
        return error_set(err, ERROR_INVALID, "operation not permitted on the default exchange");
    return error_set(err, ERROR_INVALID, "%s '%.*s' starts with reserved prefix 'amq.'", kind, BYTES_ARGS(name));
}

/* ---- Queues ---- */

static bool get_queue(struct management_call *call, const struct route_input *input, struct request *request)
{
    return take_name(call, input, &request->err) &&
           broker_check_queue(client_of(call), name_bytes(&call->name), request);
}

static bool put_queue(struct management_call *call, const struct route_input *input, struct request *request)
{
    if (input->segment.size == 0)
        return error_set(&request->err, ERROR_SYNTAX, "declare queue with empty name not allowed");
    if (!take_name(call, input, &request->err) || !check_not_reserved(call, "queue", &request->err))
        return false;
    struct name name = call->name;
    struct queue_spec spec = {.name = name_bytes(&name),
                              .durable = flag_of(input->fields, "durable", true),
                              .exclusive = flag_of(input->fields, "exclusive", false),
                              .auto_delete = flag_of(input->fields, "auto_delete", false),
                              .arguments = arguments_of(input->fields)};
    call->is_new = !declared_queue_find(client_of(call)->vhost, spec.name);
    /* As in RabbitMQ, flags that the type does not take are no conflict. */
    enum queue_type type;
    if (call->is_new && (!spec.durable || spec.exclusive || spec.auto_delete) &&
        queue_type_find(table_string(spec.arguments, BYTES("x-queue-type")), &type, &(struct error){0}) &&
        queue_traits(type).is_replicated)
        call->status = MANAGEMENT_BAD_REQUEST;
    return broker_declare_queue(client_of(call), spec, &call->name, request);
}

static bool delete_queue(struct management_call *call, const struct route_input *input, struct request *request)
{
    return take_name(call, input, &request->err) &&
           broker_delete_queue(client_of(call), name_bytes(&call->name), (struct delete_conditions){0}, request);
}

static bool purge_queue(struct management_call *call, const struct route_input *input, struct request *request)
{
    return take_name(call, input, &request->err) &&
           broker_purge_queue(client_of(call), name_bytes(&call->name), request);
}

static struct list_writer *key(struct list_writer *map, const char *name)
{
    write_string(map, bytes_of(name));
    return map;
}

static void describe_count(struct management_call *call, struct list_writer *body)
{
    struct list_writer map = list_writer_begin(write_value(body), AMQP10_MAP);
    write_ulong(key(&map, "message_count"), call->link.session->request.count);
    list_writer_end(&map);
}

/* A queue's first member leads it until this node has heard of a leader. */
static void describe_members(struct list_writer *map, const struct broker *broker, const struct declared_queue *queue)
{
    write_string(key(map, "leader"), bytes_of(node_name(broker, queue->leader ? queue->leader : queue->home)));
    struct members members = placement_of(queue).members;
    size_t start = amqp10_begin_array(write_value(key(map, "replicas")), AMQP10_STRING);
    for (size_t i = 0; i < members.count; i++)
        buffer_add_long(map->out, bytes_of(node_name(broker, member_node(members.ids[i]))));
    amqp10_end_wide(map->out, start, members.count);
}

/* A queue for direct replies, or one that has just been deleted, is described by its name alone. */
static void describe_queue(struct management_call *call, struct list_writer *body)
{
    struct client *client = client_of(call);
    struct bytes name = name_bytes(&call->name);
    const struct declared_queue *queue = declared_queue_find(client->vhost, name);
    struct queue_spec spec = queue ? queue->identity.spec : (struct queue_spec){.type = QUEUE_CLASSIC};
    struct queue_counts counts = broker_count_queue(client, name);
    struct list_writer map = list_writer_begin(write_value(body), AMQP10_MAP);
    write_ulong(key(&map, "message_count"), counts.ready);
    write_uint(key(&map, "consumer_count"), counts.consumers);
    write_string(key(&map, "name"), name);
    write_string(key(&map, "vhost"), client->vhost->name);
    write_flag(key(&map, "durable"), spec.durable);
    write_flag(key(&map, "auto_delete"), spec.auto_delete);
    write_flag(key(&map, "exclusive"), spec.exclusive);
    write_string(key(&map, "type"), queue_type_name(spec.type));
    struct buffer type = {0}, arguments = {0};
    table_add_string(&type, BYTES("x-queue-type"), queue_type_name(spec.type));
    table_add_merged(&arguments, buffer_bytes(&type), spec.arguments);
    write_table(key(&map, "arguments"), buffer_bytes(&arguments), AMQP10_STRING);
    buffer_free(&type);
    buffer_free(&arguments);
    if (queue)
        describe_members(&map, client->broker, queue);
    list_writer_end(&map);
}

/* ---- Exchanges ---- */

static bool put_exchange(struct management_call *call, const struct route_input *input, struct request *request)
{
    if (!take_name(call, input, &request->err))
        return false;
    struct exchange_spec spec = {.name = name_bytes(&call->name),
                                 .durable = flag_of(input->fields, "durable", true),
                                 .auto_delete = flag_of(input->fields, "auto_delete", false),
                                 .internal = flag_of(input->fields, "internal", false),
                                 .arguments = arguments_of(input->fields)};
    struct field type = {FIELD_STRING, BYTES("direct")}, given;
    if (table_find(input->fields, BYTES("type"), &given))
        type = given;
    if (!exchange_type_find(type.value, &request->err)) {
        call->status = MANAGEMENT_BAD_REQUEST;
        return false;
    }
    bool exists = spec.name.size && vhost_find_exchange(client_of(call)->vhost, spec.name);
    return (exists || check_not_reserved(call, "exchange", &request->err)) &&
           broker_declare_exchange(client_of(call), spec, type.value, request);
}

static bool delete_exchange(struct management_call *call, const struct route_input *input, struct request *request)
{
    return take_name(call, input, &request->err) && check_not_reserved(call, "exchange", &request->err) &&
           broker_delete_exchange(client_of(call), name_bytes(&call->name), false, request);
}

/* ---- Bindings ---- */

static bool check_ends(const struct binding_names *names, struct error *err)
{
    if (names->source.size > UINT8_MAX || names->destination.size > UINT8_MAX || names->key.size > UINT8_MAX)
        return error_set(err, ERROR_SYNTAX, "a binding's names and its key may have at most 255 bytes each");
    return (names->source.size && names->destination.size) ||
           error_set(err, ERROR_SYNTAX, "a binding needs a source and a destination, and not the default exchange");
}

static bool post_binding(struct management_call *call, const struct route_input *input, struct request *request)
{
    struct binding_names names = {table_string(input->fields, BYTES("source")), DESTINATION_QUEUE,
                                  table_string(input->fields, BYTES("destination_queue")),
                                  table_string(input->fields, BYTES("binding_key")), arguments_of(input->fields)};
    if (names.destination.size == 0) {
        names.kind = DESTINATION_EXCHANGE;
        names.destination = table_string(input->fields, BYTES("destination_exchange"));
    }
    return check_ends(&names, &request->err) && broker_bind(client_of(call), names, request);
}

/* Reads src, dstq or dste, key and args. In a query, a plus sign stands for a space. */
static bool read_selector(struct binding_selector *selector, struct bytes text, uint8_t separator, struct error *err)
{
    *selector = (struct binding_selector){0};
    struct buffer value = {0};
    bool is_valid = true;
    while (is_valid && text.size) {
        struct bytes pair = bytes_take_word(&text, separator), name = bytes_take_word(&pair, '=');
        value.size = 0;
        for (size_t i = 0; i < pair.size; i++)
            buffer_add_u8(&value, separator == '&' && pair.data[i] == '+' ? ' ' : pair.data[i]);
        static const char *const names[] = {"src", "dstq", "dste", "key", "args", NULL};
        struct name *places[] = {&selector->source, &selector->destination, &selector->destination, &selector->key,
                                 &selector->arguments_hash};
        int index = bytes_find_word(names, name);
        is_valid = index >= 0 && amqp10_decode_name(places[index], buffer_bytes(&value));
        selector->kind = bytes_equal(name, BYTES("dste")) ? DESTINATION_EXCHANGE : selector->kind;
    }
    buffer_free(&value);
    return (is_valid && selector->source.size && selector->destination.size) ||
           error_set(err, ERROR_SYNTAX, "a binding is named by src, dstq or dste, key and args, each percent-encoded");
}

/* Empty for no arguments. */
static struct name hash_arguments(struct bytes arguments)
{
    struct name hash = {0};
    struct buffer sorted = {0};
    table_add_sorted(&sorted, arguments);
    if (sorted.size)
        hash.size =
            (uint8_t)snprintf((char *)hash.data, sizeof hash.data, "%016" PRIx64, hash_stable(buffer_bytes(&sorted)));
    buffer_free(&sorted);
    return hash;
}

/* Returns the next binding with the selector's ends and key, or NULL. `last` is NULL for the first. */
static const struct binding *next_binding(const struct management_call *call, const struct binding *last)
{
    const struct binding_selector *selector = &call->selector;
    const struct destination *destination =
        vhost_find_destination(client_of(call)->vhost, selector->kind, name_bytes(&selector->destination));
    const struct exchange *source = vhost_find_exchange(client_of(call)->vhost, name_bytes(&selector->source));
    if (!destination)
        return NULL;
    for (const struct list *link = last ? last->in_destination.next : destination->bindings.next;
         link != &destination->bindings; link = link->next) {
        const struct binding *binding = CONTAINER_OF(link, struct binding, in_destination);
        if (binding->source == source && bytes_equal(binding->spec.key, name_bytes(&selector->key)))
            return binding;
    }
    return NULL;
}

static bool get_bindings(struct management_call *call, const struct route_input *input, struct request *request)
{
    if (!read_selector(&call->selector, input->query, '&', &request->err))
        return false;
    request_complete(request, amqp10_loop(call->link.session));
    return true;
}

static void describe_binding(const struct binding_selector *selector, struct bytes arguments, struct list_writer *list)
{
    bool is_queue = selector->kind == DESTINATION_QUEUE;
    struct name hash = hash_arguments(arguments);
    struct buffer location = {0};
    buffer_add(&location, BYTES("/bindings/src="));
    amqp10_encode_name(&location, name_bytes(&selector->source));
    buffer_add(&location, is_queue ? BYTES(";dstq=") : BYTES(";dste="));
    amqp10_encode_name(&location, name_bytes(&selector->destination));
    buffer_add(&location, BYTES(";key="));
    amqp10_encode_name(&location, name_bytes(&selector->key));
    buffer_format(&location, ";args=%.*s", BYTES_ARGS(name_bytes(&hash)));
    struct list_writer map = list_writer_begin(write_value(list), AMQP10_MAP);
    write_string(key(&map, "source"), name_bytes(&selector->source));
    write_string(key(&map, is_queue ? "destination_queue" : "destination_exchange"),
                 name_bytes(&selector->destination));
    write_string(key(&map, "binding_key"), name_bytes(&selector->key));
    write_table(key(&map, "arguments"), arguments, AMQP10_STRING);
    write_string(key(&map, "location"), buffer_bytes(&location));
    list_writer_end(&map);
    buffer_free(&location);
}

static void describe_bindings(struct management_call *call, struct list_writer *body)
{
    struct list_writer list = list_writer_begin(write_value(body), AMQP10_LIST);
    for (const struct binding *binding = NULL; (binding = next_binding(call, binding));)
        describe_binding(&call->selector, binding->spec.arguments, &list);
    list_writer_end(&list);
}

/* A binding that is not there still needs the permissions, so the request goes on with arguments that match none. */
static bool delete_binding(struct management_call *call, const struct route_input *input, struct request *request)
{
    const struct binding_selector *selector = &call->selector;
    if (!read_selector(&call->selector, input->segment, ';', &request->err))
        return false;
    struct buffer unmatched = {0};
    table_add_string(&unmatched, BYTES(""), name_bytes(&selector->arguments_hash));
    struct binding_names names = {name_bytes(&selector->source), selector->kind, name_bytes(&selector->destination),
                                  name_bytes(&selector->key), buffer_bytes(&unmatched)};
    for (const struct binding *binding = NULL; (binding = next_binding(call, binding));) {
        struct name hash = hash_arguments(binding->spec.arguments);
        if (bytes_equal(name_bytes(&hash), name_bytes(&selector->arguments_hash)))
            names.arguments = binding->spec.arguments;
    }
    bool started = broker_unbind(client_of(call), names, request);
    buffer_free(&unmatched);
    return started;
}

/* ---- Tokens ---- */

static void on_renewed(struct connection *base, enum error_code code)
{
    struct amqp10_connection *connection = amqp10_connection_of(base);
    struct fault fault;
    fault_set(&fault, CONDITION_UNAUTHORIZED, "the new token was refused; for details see the broker's log");
    if (code)
        amqp10_fail(connection, &fault);
    else if (connection->renewing)
        request_complete(&connection->renewing->request, base->loop);
}

static bool put_token(struct management_call *call, const struct route_input *input, struct request *request)
{
    struct amqp10_connection *connection = call->link.session->connection;
    if (!bytes_equal(input->segment, BYTES("tokens")) || !amqp10_is_text(&input->body))
        return error_set(&request->err, ERROR_SYNTAX, "expected /auth/tokens, with the token as a binary");
    if (connection->base.login || connection->renewing)
        return error_set(&request->err, ERROR_UNAVAILABLE, "another token is being checked");
    connection->renewing = call->link.session;
    login_renew(&connection->base, input->body.bytes, on_renewed);
    return true;
}

/* ---- Routing ---- */

static const struct management_route routes[] = {
    {"GET", "queues", "", NULL, get_queue, describe_queue, MANAGEMENT_OK, .not_found = MANAGEMENT_NOT_FOUND},
    {"PUT", "queues", "", "tdurable texclusive tauto_delete Farguments", put_queue, describe_queue, MANAGEMENT_OK,
     .invalid = MANAGEMENT_CONFLICT},
    {"DELETE", "queues", "", NULL, delete_queue, describe_count, .success = MANAGEMENT_OK},
    {"DELETE", "queues", "messages", NULL, purge_queue, describe_count, MANAGEMENT_OK,
     .not_found = MANAGEMENT_NOT_FOUND},
    {"PUT", "exchanges", "", "Stype tdurable tauto_delete tinternal Farguments", put_exchange, NULL,
     MANAGEMENT_NO_CONTENT, .invalid = MANAGEMENT_CONFLICT},
    {"DELETE", "exchanges", "", NULL, delete_exchange, NULL, .success = MANAGEMENT_NO_CONTENT},
    {"POST", "bindings", NULL, "Ssource Sdestination_queue Sdestination_exchange Sbinding_key Farguments", post_binding,
     NULL, .success = MANAGEMENT_NO_CONTENT},
    {"GET", "bindings", NULL, NULL, get_bindings, describe_bindings, .success = MANAGEMENT_OK},
    {"DELETE", "bindings", "", NULL, delete_binding, NULL, .success = MANAGEMENT_NO_CONTENT},
    {"PUT", "auth", "", NULL, put_token, NULL, .success = MANAGEMENT_NO_CONTENT},
};

static const struct management_route *find_route(const struct management_request *request, struct route_input *input)
{
    input->query = request->target;
    struct bytes path = bytes_take_word(&input->query, '?');
    if (bytes_take_word(&path, '/').size)
        return NULL;
    size_t size = path.size;
    struct bytes collection = bytes_take_word(&path, '/');
    input->segment = bytes_take_word(&path, '/');
    for (const struct management_route *route = routes; route < routes + LENGTH(routes); route++)
        if (bytes_equal(request->method, bytes_of(route->method)) &&
            bytes_equal(collection, bytes_of(route->collection)) &&
            (route->suffix ? collection.size < size && bytes_equal(path, bytes_of(route->suffix))
                           : collection.size == size))
            return route;
    return NULL;
}

static bool read_fields(struct buffer *fields, const struct amqp10_value *body, const char *keys, struct error *err)
{
    if (body->code != AMQP10_MAP || !amqp10_map_to_table(fields, body->bytes))
        return error_set(err, ERROR_SYNTAX, "the request's body must be a map with strings as keys");
    struct scanner in = scanner_of(buffer_bytes(fields));
    struct bytes name;
    for (struct field field; table_next(&in, &name, &field);) {
        uint8_t word[1 + UINT8_MAX];
        put_bytes(put_u8(word, (uint8_t)field.type), name);
        if (!bytes_has_word(bytes_of(keys), ' ', (struct bytes){word, 1 + name.size}))
            return error_set(err, ERROR_SYNTAX, "bad property '%.*s' of type %s", BYTES_ARGS(name),
                             field_type_name(field.type));
    }
    return true;
}

static enum management_status status_of(const struct management_call *call, enum error_code code)
{
    enum management_status status = call->status;
    if (!status && call->route && code == ERROR_INVALID)
        status = call->route->invalid;
    if (!status && call->route && code == ERROR_NOT_FOUND)
        status = call->route->not_found;
    if (!status && code == ERROR_UNAVAILABLE)
        status = MANAGEMENT_UNAVAILABLE;
    return status ? status : MANAGEMENT_BAD_REQUEST;
}

static void respond(struct management_call *call, const struct error *err)
{
    struct buffer body = {0};
    struct list_writer writer = {.out = &body};
    if (err->code) {
        logger_limited(LOGGER_WARNING, "refused a management request of AMQP 1.0 connection %s: %s",
                       connection_name(&call->link.session->connection->base).text, err->text);
        write_string(&writer, bytes_of(err->text));
    } else if (call->route->describe) {
        call->route->describe(call, &writer);
    }
    enum management_status success = call->is_new ? MANAGEMENT_CREATED : call->route ? call->route->success : 0;
    management_respond(call, err->code ? status_of(call, err->code) : success, buffer_bytes(&body));
    buffer_free(&body);
}

static void finish(struct amqp10_link *link)
{
    respond(CONTAINER_OF(link, struct management_call, link), &link->session->request.err);
}

bool management_handle(struct management_call *call, const struct management_request *request, struct fault *fault)
{
    struct route_input input = {.body = request->body};
    struct buffer fields = {0};
    const struct management_route *route = call->route = find_route(request, &input);
    call->status = 0;
    call->is_new = false;
    bool started = route ? !route->keys || read_fields(&fields, &request->body, route->keys, &fault->err)
                         : error_set(&fault->err, ERROR_SYNTAX, "there is no request %.*s %.*s",
                                     BYTES_ARGS(request->method), BYTES_ARGS(request->target));
    input.fields = buffer_bytes(&fields);
    started = started &&
              amqp10_check_started(&call->link, route->start(call, &input, amqp10_wait(&call->link, finish)), fault);
    buffer_free(&fields);
    if (started)
        return true;
    if (fault->err.code == ERROR_PENDING || fault->err.code == ERROR_DENIED)
        return false;
    respond(call, &fault->err);
    return true;
}
