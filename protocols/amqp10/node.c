/* The queue or the exchange behind a link's terminus, which AMQP 1.0 calls a node. A dynamic terminus, and some
 * addresses of version 1, have a queue declared for them. */
#include "broker/ops/operations.h"
#include "broker/remote/reply_queue.h"
#include "broker/topology/proposals.h"
#include "core/message/table.h"
#include "protocols/amqp10/link.h"

/* As in RabbitMQ, a dynamic queue's name tells its container and its link, unless those are long. */
enum { NAME_PARTS_SIZE_MAX = 149 };

static struct name dynamic_name(const struct amqp10_link *link)
{
    struct bytes container = link->session->connection->container_id;
    char prefix[sizeof "amq.dyn--" + NAME_PARTS_SIZE_MAX];
    if (container.size + link->name.size > NAME_PARTS_SIZE_MAX || !amqp10_fits_string(container) ||
        !amqp10_fits_string(link->name))
        return name_generate("amq.dyn.gen");
    snprintf(prefix, sizeof prefix, "amq.dyn-%.*s-%.*s", BYTES_ARGS(container), BYTES_ARGS(link->name));
    return name_generate(prefix);
}

static bool parse(struct amqp10_link *link, const struct composite *terminus, struct error *err)
{
    struct link_node *node = &link->node;
    struct bytes text = composite_bytes(terminus, TERMINUS_ADDRESS);
    if (composite_flag(terminus, TERMINUS_DYNAMIC)) {
        node->is_temporary = true;
        node->queue = dynamic_name(link);
        node->address = (struct amqp10_address){ADDRESS_QUEUE, .key = node->queue};
        return text.size == 0 || error_set(err, ERROR_SYNTAX, "a dynamic terminus cannot have an address");
    }
    if (!text.data)
        return !link->is_outgoing || error_set(err, ERROR_SYNTAX, "a source needs an address");
    if (!amqp10_parse_address(&node->address, text, err))
        return false;
    link->address = bytes_copy(text);
    if (node->address.is_v1 && !link->session->connection->server->permits_address_v1)
        return error_set(err, ERROR_SYNTAX, "'%.*s' is an address of version 1, which this broker does not permit",
                         BYTES_ARGS(text));
    if (node->address.kind == ADDRESS_QUEUE) {
        node->queue = node->address.key;
    } else if (link->is_outgoing) {
        node->is_temporary = true;
        node->queue = name_generate("amq.gen");
        return node->address.is_v1 ||
               error_set(err, ERROR_SYNTAX, "bad address '%.*s': a source must be /queues/QUEUE", BYTES_ARGS(text));
    }
    return true;
}

/* An existing queue serves an address of version 1 whatever its type and its arguments. */
static bool declare(struct amqp10_link *link, const struct composite *terminus, struct fault *fault)
{
    struct client *client = amqp10_client(link->session);
    const struct link_node *node = &link->node;
    struct bytes name = name_bytes(&node->queue);
    if (!node->is_temporary && !node->address.declares)
        return true;
    if (node->address.kind == ADDRESS_EXCHANGE &&
        !broker_check_exchange(client, name_bytes(&node->address.exchange), &fault->err))
        return false;
    if (declared_queue_find(client->vhost, name) || reply_queue_find(client->vhost, name))
        return client_check_access(client, ACCESS_CONFIGURE, DESTINATION_QUEUE, name, &fault->err);
    struct buffer arguments = {0};
    table_add_string(&arguments, BYTES("x-queue-type"), BYTES("classic"));
    struct queue_spec spec = {.name = name,
                              .durable = composite_flag(terminus, TERMINUS_DURABLE),
                              .exclusive = node->is_temporary,
                              .arguments = buffer_bytes(&arguments)};
    struct request *request = amqp10_wait(link, amqp10_link_continue_attach);
    bool started = node->is_temporary ? broker_declare_generated_queue(client, spec, request)
                                      : broker_declare_queue(client, spec, &link->node.queue, request);
    buffer_free(&arguments);
    return amqp10_check_started(link, started, fault);
}

static void on_deleted(struct task *task)
{
    struct amqp10_link *link = CONTAINER_OF(task, struct amqp10_link, node.deleted);
    struct fault fault;
    fault_set(&fault, CONDITION_RESOURCE_DELETED, "queue '%.*s' has been deleted",
              BYTES_ARGS(name_bytes(&link->node.queue)));
    amqp10_link_fail(link, &fault);
}

static bool find(struct amqp10_link *link, struct fault *fault)
{
    struct client *client = amqp10_client(link->session);
    struct link_node *node = &link->node;
    struct bytes name = name_bytes(&node->queue);
    if (name.size == 0 || (!link->is_outgoing && reply_queue_find(client->vhost, name)))
        return true;
    struct declared_queue *queue = declared_queue_find(client->vhost, name);
    if (!queue)
        return vhost_lacks(client->vhost, DESTINATION_QUEUE, name, &fault->err);
    if (!node->watch.queue) {
        node->deleted.run = on_deleted;
        queue_watch_begin(&node->watch, queue, &node->deleted);
    }
    if (node->address.kind != ADDRESS_EXCHANGE)
        return true;
    struct binding_names names = {name_bytes(&node->address.exchange), DESTINATION_QUEUE, name,
                                  name_bytes(&node->address.key), BYTES("")};
    return amqp10_check_started(link, broker_bind(client, names, amqp10_wait(link, amqp10_link_continue_attach)),
                                fault);
}

bool amqp10_node_prepare(struct amqp10_link *link, const struct composite *terminus, struct fault *fault)
{
    struct link_node *node = &link->node;
    for (; node->step != NODE_READY && !link->session->is_waiting; node->step++) {
        bool ok = node->step == NODE_UNKNOWN  ? parse(link, terminus, &fault->err)
                  : node->step == NODE_PARSED ? declare(link, terminus, fault)
                                              : find(link, fault);
        if (!ok)
            return false;
    }
    return true;
}

void amqp10_node_describe(struct amqp10_link *link, const struct composite *terminus, struct bytes queue,
                          struct list_writer *fields)
{
    if (!composite_flag(terminus, TERMINUS_DYNAMIC)) {
        for (size_t i = 0; i <= TERMINUS_NODE_PROPERTIES; i++)
            write_encoded(fields, composite_encoded(terminus, i));
        return;
    }
    struct buffer address = {0};
    amqp10_format_queue_address(&address, queue);
    link->address = bytes_copy(buffer_bytes(&address));
    buffer_free(&address);
    write_string(fields, link->address);
    write_uint(fields, 0);
    write_symbol(fields, "link-detach");
    write_uint(fields, 0);
    write_flag(fields, true);
    struct list_writer properties = list_writer_begin(write_value(fields), AMQP10_MAP);
    write_symbol(&properties, "lifetime-policy");
    amqp10_add_descriptor(write_value(&properties), TYPE_DELETE_ON_CLOSE);
    buffer_add_u8(properties.out, AMQP10_LIST_EMPTY);
    write_symbol(&properties, "supported-dist-modes");
    write_symbols(&properties, BYTES("move"));
    list_writer_end(&properties);
}

/* A temporary queue whose declaration is still under way goes with the connection, as it is exclusive. */
void amqp10_node_release(struct amqp10_link *link)
{
    struct link_node *node = &link->node;
    if (node->is_temporary && node->watch.queue && !node->watch.queue->delete_pending)
        declared_queue_discard(amqp10_client(link->session)->broker, node->watch.queue);
    queue_watch_end(&node->watch);
    task_cancel(&node->deleted);
}
