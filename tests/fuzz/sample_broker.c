/* What a broker holds when a script begins. */
#include "fuzz/conversation.h"

#define JSON(...) #__VA_ARGS__

/* clang-format off */
const char sample_definitions[] = JSON({
    "rabbit_version": "4.2.5",
    "vhosts": [{"name": "v", "limits": {"max-queues": 5},
                "metadata": {"description": "d", "tags": ["t"], "default_queue_type": "quorum"}}],
    "users": [{"name": "u", "password": "p", "tags": ["policymaker"], "limits": {"max-channels": 9}},
              {"name": "w", "password_hash": "", "hashing_algorithm": "rabbit_password_hashing_sha512", "tags": "a,b"}],
    "permissions": [{"user": "u", "vhost": "/", "configure": "^[cq]", "write": ".*", "read": "^[csx]"}],
    "topic_permissions": [{"user": "u", "vhost": "/", "exchange": "x", "write": "^{username}", "read": ".*"}],
    "global_parameters": [{"name": "cluster_name", "value": "n"}],
    "parameters": [{"vhost": "/", "component": "vhost-limits", "name": "limits", "value": {"max-queues": 50}},
                   {"vhost": "/", "component": "operator_policy", "name": "n",
                    "value": {"pattern": "^c", "definition": {"max-length": 100}, "priority": 1, "apply-to": "queues"}}],
    "policies": [{"vhost": "/", "name": "n", "pattern": "^[cq]$", "apply-to": "all", "priority": 1,
                  "definition": {"dead-letter-exchange": "", "dead-letter-routing-key": "dead"}}],
    "queues": [{"vhost": "/", "name": "c", "durable": true, "auto_delete": false, "arguments": {"x-max-priority": 4}},
               {"vhost": "/", "name": "q", "durable": true, "arguments": {"x-queue-type": "quorum"}},
               {"vhost": "/", "name": "s", "durable": true, "type": "stream",
                "arguments": {"x-stream-compaction-header": "key", "x-stream-max-segment-size-bytes": 4096}},
               {"vhost": "/", "name": "dead", "durable": true}],
    "exchanges": [{"vhost": "/", "name": "x", "type": "topic", "durable": true, "internal": false,
                   "arguments": {"alternate-exchange": "amq.fanout"}},
                  {"vhost": "/", "name": "later", "type": "x-delayed-message", "durable": true,
                   "arguments": {"x-delayed-type": "direct"}}],
    "bindings": [{"vhost": "/", "source": "x", "destination": "q", "destination_type": "queue", "routing_key": "a.#"},
                 {"vhost": "/", "source": "later", "destination": "c", "destination_type": "queue", "routing_key": "c"},
                 {"vhost": "/", "source": "x", "destination": "amq.headers", "destination_type": "exchange",
                  "routing_key": "*.b", "arguments": {"k": [1, 2.5, null, {}]}}]
});
/* clang-format on */

void populate(struct conversation *conversation)
{
    static struct buffer script;
    static struct bytes import;
    if (script.size == 0) {
        import = pack("tt", "POST /api/definitions\n", sample_definitions);
        amqp_add_traffic(&script);
        stream_add_traffic(&script);
    }
    struct buffer answer = {0};
    int status = web_ask(conversation, true, import, &answer);
    cr_assert(status / 100 == 2, "%s", escaped(buffer_bytes(&answer)));
    buffer_free(&answer);
    conversation_play(conversation, buffer_bytes(&script));
}

void populated_node_init(struct node *node)
{
    static struct node model;
    if (!model.disk) {
        struct conversation conversation;
        node_init(&model, 1);
        node_start(&model);
        conversation_open(&conversation, &model);
        populate(&conversation);
        conversation_close(&conversation);
        node_stop(&model);
    }
    node_init(node, 2);
    sim_disk_destroy(node->disk);
    model.disk->random.state = 1;
    node->disk = sim_disk_crash(model.disk, SIM_KILL);
}

void populated_run(struct bytes script)
{
    struct node node;
    struct conversation conversation;
    populated_node_init(&node);
    node_start(&node);
    conversation_open(&conversation, &node);
    conversation_play(&conversation, script);
    conversation_close(&conversation);
    node_free(&node);
}
