/* Bindings, among them each queue's implicit one to the default exchange. A row key holds the whole binding. */

#include "core/base/percent.h"
#include "mgmt/definitions/entity.h"
#include "mgmt/http/routes.h"

enum binding_key_part { KEY_VHOST, KEY_SOURCE, KEY_KIND, KEY_DESTINATION, KEY_ROUTING, KEY_ARGUMENTS };

/* In the order of enum destination_kind. */
static const char *const kind_names[] = {"queue", "exchange", NULL};

static void add_escaped(struct buffer *out, struct bytes text)
{
    buffer_commit(out, percent_encode(buffer_reserve(out, PERCENT_ESCAPE_SIZE * text.size), text));
}

/* The properties_key distinguishes bindings with the same two ends. It is the form-encoded key and, with arguments, "~"
 * and their hash. */
static void add_properties_key(struct buffer *out, struct bytes key, struct bytes arguments)
{
    for (size_t i = 0; i < key.size; i++) {
        if (key.data[i] == ' ')
            buffer_add_u8(out, '+');
        else if (key.data[i] == '~')
            buffer_add(out, BYTES("%7E"));
        else
            add_escaped(out, (struct bytes){key.data + i, 1});
    }
    if (arguments.size || key.size == 0)
        buffer_add_u8(out, '~');
    struct buffer sorted = {0};
    table_add_sorted(&sorted, arguments);
    if (sorted.size)
        buffer_format(out, "%016" PRIx64, hash_stable(buffer_bytes(&sorted)));
    buffer_free(&sorted);
}

/* Whether the key could be read as the escaped form of another key. */
static bool has_markup(struct bytes key)
{
    for (size_t i = 0; i < key.size; i++)
        if (key.data[i] == '%' || key.data[i] == '+' || key.data[i] == '~')
            return true;
    return false;
}

/* Some clients leave out one level of escaping, so the bare routing key serves for a binding with no arguments. */
static bool is_selected(const struct view *view, struct bytes source, struct bytes key, struct bytes arguments)
{
    struct bytes wanted = view->parts[PART_KEY];
    if (!view_selects(view, PART_EXCHANGE, source))
        return false;
    if (!wanted.data || (arguments.size == 0 && bytes_equal(wanted, key) && !has_markup(key)))
        return true;
    struct buffer own = {0};
    add_properties_key(&own, key, arguments);
    bool same = bytes_equal(wanted, buffer_bytes(&own));
    buffer_free(&own);
    return same;
}

static bool is_binding_selected(const struct view *view, const struct binding *binding)
{
    return !binding->source->is_deleted &&
           is_selected(view, binding->source->spec.name, binding->spec.key, binding->spec.arguments);
}

/* ---- Rows ---- */

static json_t *definition_of(const struct row_key *key)
{
    static const char *const names[] = {"vhost", "source", "destination_type", "destination", "routing_key"};
    json_t *row = json_object();
    for (size_t i = 0; i < LENGTH(names); i++)
        document_set_text(row, names[i], key->parts[i]);
    json_object_set_new_nocheck(row, "arguments", table_to_json(key->parts[KEY_ARGUMENTS]));
    return row;
}

static json_t *render(const struct view *view, const struct row_key *key)
{
    json_t *row = definition_of(key);
    struct buffer properties_key = {0};
    add_properties_key(&properties_key, key->parts[KEY_ROUTING], key->parts[KEY_ARGUMENTS]);
    document_set_text(row, "properties_key", buffer_bytes(&properties_key));
    buffer_free(&properties_key);
    return row;
}

/* An export must not hold a binding without its ends. */
static json_t *render_definition(const struct view *view, const struct row_key *key)
{
    const struct vhost *vhost = vhost_find(view_broker(view), key->parts[KEY_VHOST]);
    bool to_queue = bytes_equal(key->parts[KEY_KIND], bytes_of(kind_names[DESTINATION_QUEUE]));
    if (!vhost || key->parts[KEY_SOURCE].size == 0 || !vhost_find_exchange(vhost, key->parts[KEY_SOURCE]))
        return NULL;
    struct destination *destination =
        vhost_find_destination(vhost, to_queue ? DESTINATION_QUEUE : DESTINATION_EXCHANGE, key->parts[KEY_DESTINATION]);
    return destination && !(to_queue && declared_queue_at(destination)->owner) ? definition_of(key) : NULL;
}

static void offer_all(struct table_scan *scan, const struct vhost *vhost, struct destination *destination,
                      struct bytes name)
{
    struct bytes kind = bytes_of(kind_names[destination->kind]);
    if (destination->kind == DESTINATION_QUEUE && is_selected(scan->view, BYTES(""), name, BYTES("")))
        listing_offer(scan, ROW_KEY(vhost->name, BYTES(""), kind, name, name));
    LIST_EACH (binding, &destination->bindings, struct binding, in_destination) {
        const struct binding_spec *spec = &binding->spec;
        if (is_binding_selected(scan->view, binding))
            listing_offer(scan,
                          ROW_KEY(vhost->name, binding->source->spec.name, kind, name, spec->key, spec->arguments));
    }
}

static void offer_to_queue(struct table_scan *scan, struct vhost *vhost, struct hash_link *item)
{
    offer_all(scan, vhost, &CONTAINER_OF(item, struct declared_queue, by_name)->destination, item->key);
}

static void offer_to_exchange(struct table_scan *scan, struct vhost *vhost, struct hash_link *item)
{
    offer_all(scan, vhost, &CONTAINER_OF(item, struct exchange, by_name)->destination, item->key);
}

static const struct row_source to_queues[] = {{offer_to_queue, IN_VHOST(queues), PART_QUEUE}, {0}};
static const struct row_source to_exchanges[] = {{offer_to_exchange, IN_VHOST(exchanges), PART_DESTINATION}, {0}};
static const struct row_source to_both[] = {
    {offer_to_queue, IN_VHOST(queues), PART_NONE},
    {offer_to_exchange, IN_VHOST(exchanges), PART_NONE},
    {0},
};

const struct collection binding_rows = {.sources = to_both, .render = render, .name_part = KEY_DESTINATION};
const struct collection queue_binding_rows = {.sources = to_queues, .render = render, .name_part = KEY_SOURCE};
const struct collection exchange_binding_rows = {.sources = to_exchanges, .render = render, .name_part = KEY_SOURCE};
const struct collection binding_definition_rows = {.sources = to_both, .render = render_definition};

/* ---- Changes ---- */

static bool read_key(struct fields *in, struct binding_names *names, struct buffer *space)
{
    names->key = fields_name(in, "routing_key", "");
    names->arguments = fields_table(in, "arguments", space);
    return !in->failed;
}

bool binding_read(struct fields *in, struct binding_names *names, struct buffer *space)
{
    names->source = fields_name(in, "source", FIELD_REQUIRED);
    names->destination = fields_name(in, "destination", FIELD_REQUIRED);
    names->kind = (enum destination_kind)fields_word(in, "destination_type", kind_names);
    return read_key(in, names, space);
}

static struct binding_names ends_of(const struct api_call *call)
{
    bool to_queue = api_part(call, PART_QUEUE).data;
    return (struct binding_names){.source = api_part(call, PART_EXCHANGE),
                                  .kind = to_queue ? DESTINATION_QUEUE : DESTINATION_EXCHANGE,
                                  .destination = api_part(call, to_queue ? PART_QUEUE : PART_DESTINATION)};
}

/* The location is relative to the request's path, whose last segment is the destination. */
static void reply_with_location(struct api_call *call)
{
    struct binding_names names = ends_of(call);
    struct buffer key = {0}, location = {0};
    add_properties_key(&key, fields_name(&call->in, "routing_key", ""), buffer_bytes(&call->scratch));
    add_escaped(&location, names.destination);
    buffer_add_u8(&location, '/');
    add_escaped(&location, buffer_bytes(&key));
    buffer_add_u8(&location, 0);
    http_add_header(call->http, "Location", (const char *)location.data);
    buffer_free(&key);
    buffer_free(&location);
    api_reply(call, STATUS_CREATED, NULL);
}

void api_bind(struct api_call *call)
{
    struct binding_names names = ends_of(call);
    api_await(call, read_key(&call->in, &names, &call->scratch) && broker_bind(&call->client, names, &call->request),
              STATUS_CREATED, reply_with_location);
}

static const struct binding *find_selected(const struct view *view, const struct destination *destination)
{
    LIST_EACH (binding, &destination->bindings, struct binding, in_destination)
        if (is_binding_selected(view, binding))
            return binding;
    return NULL;
}

void api_unbind(struct api_call *call)
{
    struct binding_names names = ends_of(call);
    const struct destination *destination = vhost_find_destination(call->client.vhost, names.kind, names.destination);
    const struct binding *binding = destination ? find_selected(&call->view, destination) : NULL;
    if (!binding) {
        api_reply_not_found(call);
        return;
    }
    names.key = binding->spec.key;
    names.arguments = binding->spec.arguments;
    api_await(call, broker_unbind(&call->client, names, &call->request), STATUS_NO_CONTENT, NULL);
}
