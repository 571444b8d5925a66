#include "exchange/exchange.h"

#include "core/message/table.h"
#include "exchange/exchange_type.h"

static const struct exchange_type *const types[] = {
    &exchange_direct,  &exchange_fanout,          &exchange_headers,
    &exchange_topic,   &exchange_consistent_hash, &exchange_super_stream,
    &exchange_delayed, &exchange_local_random,    &exchange_federation_upstream};

void destination_init(struct destination *destination, enum destination_kind kind, struct bytes name)
{
    *destination = (struct destination){.kind = kind, .fingerprint = hash_stable(name) + kind};
    list_init(&destination->bindings);
}

const struct exchange_type *exchange_type_at(size_t index)
{
    return index < LENGTH(types) ? types[index] : NULL;
}

const struct exchange_type *exchange_type_find(struct bytes name, struct error *err)
{
    for (size_t i = 0; i < LENGTH(types); i++)
        if (bytes_equal(name, exchange_type_name(types[i])))
            return types[i];
    error_format(err, ERROR_INVALID, "unknown exchange type '%.*s'", BYTES_ARGS(name));
    return NULL;
}

struct bytes exchange_type_name(const struct exchange_type *type)
{
    return bytes_of(type->name);
}

bool exchange_check_declare(const struct exchange_spec *spec, struct error *err)
{
    return !spec->type->check_declare || spec->type->check_declare(spec, err);
}

unsigned exchange_feature_version(const struct exchange_spec *spec)
{
    return MAX(spec->type->since, exchange_routing_type(spec)->since);
}

struct exchange *exchange_create(const struct exchange_spec *spec)
{
    struct exchange *exchange = xmalloc(sizeof *exchange + spec->name.size + 1 + spec->arguments.size);
    *exchange = (struct exchange){.spec = *spec, .routing = exchange_routing_type(spec)};
    uint8_t *name = (uint8_t *)(exchange + 1), *arguments = put_u8(put_bytes(name, spec->name), 0);
    put_bytes(arguments, spec->arguments);
    exchange->spec.name.data = name;
    exchange->spec.arguments.data = arguments;
    destination_init(&exchange->destination, DESTINATION_EXCHANGE, spec->name);
    list_init(&exchange->bindings);
    list_init(&exchange->retired);
    return exchange;
}

void exchange_destroy(struct exchange *exchange)
{
    LIST_EACH (binding, &exchange->bindings, struct binding, in_source)
        exchange_unbind(binding);
    LIST_EACH (binding, &exchange->retired, struct binding, in_source)
        exchange_unbind(binding);
    LIST_EACH (binding, &exchange->destination.bindings, struct binding, in_destination)
        exchange_unbind(binding);
    bytes_free(exchange->alternate);
    free(exchange);
}

void exchange_set_alternate(struct exchange *exchange, struct bytes name)
{
    struct bytes old = exchange->alternate;
    exchange->alternate = name.data ? bytes_copy(name) : (struct bytes){0};
    bytes_free(old);
}

static bool is_default(const struct destination *destination)
{
    return destination && destination->kind == DESTINATION_EXCHANGE &&
           CONTAINER_OF(destination, struct exchange, destination)->spec.name.size == 0;
}

bool exchange_check_binding(const struct exchange *source, const struct binding_spec *spec, struct error *err)
{
    if (is_default(&source->destination) || is_default(spec->destination))
        return error_set(err, ERROR_DENIED, "operation not permitted on the default exchange");
    if (spec->key.size > UINT8_MAX)
        return error_set(err, ERROR_INVALID, "binding key is longer than %d bytes", UINT8_MAX);
    const struct exchange_type *type = source->routing;
    return !type->check_binding || type->check_binding(spec, err);
}

/* Returns where the key begins. The arguments follow it. */
static size_t add_identity(struct buffer *out, const struct binding_spec *spec)
{
    buffer_add_u64(out, (uintptr_t)spec->destination);
    buffer_add_u32(out, (uint32_t)spec->key.size);
    size_t key_offset = out->size;
    buffer_add(out, spec->key);
    table_add_sorted(out, spec->arguments);
    return key_offset;
}

struct binding *exchange_find_binding(const struct exchange *source, const struct binding_spec *spec)
{
    struct buffer identity = {0};
    add_identity(&identity, spec);
    struct binding_record *record =
        HASH_FIND(&source->by_identity, buffer_bytes(&identity), struct binding_record, by_identity);
    buffer_free(&identity);
    return record ? &record->binding : NULL;
}

static struct binding_record *create_record(struct exchange *source, const struct binding_spec *spec)
{
    struct buffer scratch = {0};
    size_t key_offset = add_identity(&scratch, spec);
    struct binding_record *record = xcalloc(1, sizeof *record + scratch.size);
    struct bytes identity = {record->identity, scratch.size};
    put_bytes(record->identity, buffer_bytes(&scratch));
    buffer_free(&scratch);

    record->binding.source = source;
    record->binding.spec = (struct binding_spec){
        .destination = spec->destination,
        .key = {identity.data + key_offset, spec->key.size},
        .arguments = bytes_skip(identity, key_offset + spec->key.size),
    };
    hash_add(&source->by_identity, &record->by_identity, identity);
    return record;
}

void exchange_bind(struct exchange *source, const struct binding_spec *spec)
{
    if (exchange_find_binding(source, spec))
        return;
    const struct exchange_type *type = source->routing;
    struct binding_record *record = create_record(source, spec);
    list_add(&source->bindings, &record->binding.in_source);
    list_add(&spec->destination->bindings, &record->binding.in_destination);
    if (type->index_size && !source->index)
        source->index = xcalloc(1, type->index_size);
    if (type->bind)
        type->bind(source->index, record);
}

void exchange_unbind(struct binding *binding)
{
    struct binding_record *record = CONTAINER_OF(binding, struct binding_record, binding);
    struct exchange *source = binding->source;
    const struct exchange_type *type = source->routing;
    if (type->unbind)
        type->unbind(source->index, record);
    hash_remove(&source->by_identity, &record->by_identity);
    list_remove(&binding->in_source);
    list_remove(&binding->in_destination);
    source->retired_count -= binding->spec.destination->is_deleted;
    free(record);
    if (source->by_identity.count == 0) {
        if (type->free_index)
            type->free_index(source->index);
        free(source->index);
        source->index = NULL;
    }
}

void exchange_retire_binding(struct binding *binding)
{
    struct exchange *source = binding->source;
    source->retired_count++;
    list_remove(&binding->in_source);
    list_add(&source->retired, &binding->in_source);
    if (source->routing->chooses_from_index)
        exchange_unbind(binding);
}
