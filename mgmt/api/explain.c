/* Routes that change nothing, and tell why things are as they are: a queue's settings, and where a message would go. */
#include "mgmt/api/message_row.h"
#include "mgmt/http/routes.h"

void api_show_settings(struct api_call *call)
{
    const struct declared_queue *queue = api_queue(call);
    policy_match_explain(&queue->policies, &queue->identity.spec, queue->structure, &call->scratch);
    json_t *rows = json_array();
    struct field row;
    for (struct scanner in = scanner_of(buffer_bytes(&call->scratch)); array_next(&in, &row);)
        json_array_append_new(rows, table_to_json(row.value));
    api_reply(call, STATUS_OK, rows);
}

/* The answer shows no more than the bindings do, and so needs no more permission. */
void api_try_route(struct api_call *call)
{
    struct vhost *vhost = vhost_find(call->broker, api_part(call, PART_VHOST));
    struct message_parts parts = {.exchange = api_part(call, PART_EXCHANGE),
                                  .routing_key = fields_name(&call->in, "routing_key", "")};
    struct exchange *exchange = vhost_find_exchange(vhost, parts.exchange);
    struct properties properties = {0};
    properties_set(&properties, PROPERTY_HEADERS, fields_table(&call->in, "headers", &call->scratch));
    message_check_properties(&call->in, &properties);
    if (!exchange) {
        api_reply_not_found(call);
        return;
    }
    if (call->in.failed) {
        api_refuse(call);
        return;
    }
    struct message *message = message_compose(&parts, &properties);
    router_route(&vhost->router, exchange, message);
    json_t *queues = json_array();
    for (size_t i = 0; i < vhost->router.queues.count; i++) {
        const struct declared_queue *queue = declared_queue_at(RING_AT(&vhost->router.queues, struct destination *, i));
        json_array_append_new(queues, document_text(queue->identity.spec.name));
    }
    message_release(message);
    api_reply(call, STATUS_OK, json_pack("{so}", "queues", queues));
}
