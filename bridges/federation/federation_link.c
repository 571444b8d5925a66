#include "bridges/federation/federation_link.h"

void federation_link_open(struct federation_link *link, enum destination_kind kind, const struct transfer_ops *ops,
                          struct bridges *bridges, const struct link_plan *plan)
{
    struct transfer *transfer = &link->transfer;
    struct upstream *upstream = &link->upstream;
    struct fields in = fields_of(plan->value, &(struct error){0});
    *link = (struct federation_link){.value = json_incref(plan->value),
                                     .kind = kind,
                                     .upstream_name = name_copy(plan->worker.definition.parameter->name),
                                     .downstream = name_copy(plan->downstream)};
    bridges_add(bridges, &link->worker, &plan->worker);
    upstream_read(upstream, &in);
    struct bytes source = kind == DESTINATION_QUEUE ? upstream->queue : upstream->exchange;
    link->source = name_copy(source.size ? source : plan->downstream);
    transfer_init(transfer, ops, &link->worker);
    transfer->source.client.outgoing.uris = upstream->uris;
    transfer->source.client.outgoing.role = "upstream";
    uris_add_local(&transfer->destination.client.outgoing.uris, link->worker.vhost);
    transfer_set_reconnect_delay(transfer, upstream->reconnect_delay);
    transfer->prefetch = upstream->prefetch;
    transfer->no_ack = upstream->no_ack;
    if (upstream->consumer_tag.size)
        transfer->consumer_tag = upstream->consumer_tag;
}

void federation_link_close(struct federation_link *link)
{
    transfer_free(&link->transfer);
    json_decref(link->value);
    buffer_free(&link->headers);
    buffer_free(&link->entry);
}

struct vhost *federation_link_vhost(const struct federation_link *link)
{
    return vhost_find(link->worker.bridges->broker, link->worker.vhost);
}

void federation_link_describe(const struct worker *worker, json_t *row)
{
    const struct federation_link *link = CONTAINER_OF(worker, struct federation_link, worker);
    const char *failure = transfer_failure(&link->transfer),
               *type = link->kind == DESTINATION_QUEUE ? "queue" : "exchange";
    const char *status = failure ? "error" : transfer_is_running(&link->transfer) ? "running" : "starting";
    document_set_text(row, "id", worker->name);
    document_set_text(row, "upstream", name_bytes(&link->upstream_name));
    document_set_string(row, "type", type);
    document_set_text(row, type, name_bytes(&link->downstream));
    document_set_text(row, link->kind == DESTINATION_QUEUE ? "upstream_queue" : "upstream_exchange",
                      name_bytes(&link->source));
    document_set_text(row, "uri", outgoing_uri(&link->transfer.source.client.outgoing)->shown);
    document_set_string(row, "status", worker->phase == WORKER_RUNNING ? status : "shutdown");
    const char *trouble = failure ? failure : transfer_blockage(&link->transfer);
    if (trouble)
        document_set_string(row, "error", trouble);
    document_set_count(row, "forwarded", link->transfer.forwarded);
    document_set_count(row, "pending", transfer_pending(&link->transfer));
}

void federation_link_begin_hop(struct federation_link *link, bool redelivered)
{
    link->headers.size = link->entry.size = 0;
    table_add_string(&link->entry, BYTES("uri"), outgoing_uri(&link->transfer.source.client.outgoing)->shown);
    table_add_boolean(&link->entry, BYTES("redelivered"), redelivered);
}

struct message *federation_link_readdress(struct federation_link *link, const struct message *message,
                                          struct bytes exchange, struct bytes key)
{
    struct message *copy = transfer_readdress(message, exchange, key, NULL, buffer_bytes(&link->headers));
    if (link->upstream.trusts_user_id || !(message_property_flags(copy) & PROPERTY_FLAG(PROPERTY_USER_ID)))
        return copy;
    struct properties properties;
    struct message_parts parts = message_parts(copy);
    message_decode_properties(copy, &properties);
    properties_clear(&properties, PROPERTY_USER_ID);
    struct message *anonymous = message_compose(&parts, &properties);
    message_release(copy);
    return anonymous;
}
