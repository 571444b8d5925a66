/* Reads upstreams and their sets, and finds the links that the policies ask for. */
#include <inttypes.h>

#include "bridges/federation/federation_link.h"
#include "broker/auth/principal.h"
#include "core/base/logger.h"

#define UPSTREAM_KEYS                                                                                                  \
    "exchange queue max-hops prefetch-count reconnect-delay expires message-ttl trust-user-id ack-mode consumer-tag "  \
    "queue-type ha-policy bind-nowait resource-cleanup-mode channel-use-mode"

/* ---- Values ---- */

static void read_options(struct upstream *upstream, struct fields *in)
{
    static const char *const queue_types[] = {"classic", "quorum", NULL}, *const cleanups[] = {"default", "never",
                                                                                               NULL};
    static const char *const channel_modes[] = {"multiple", "single", NULL};
    upstream->exchange = fields_name(in, "exchange", "");
    upstream->queue = fields_name(in, "queue", "");
    upstream->queue_type = bytes_of(queue_types[fields_optional_word(in, "queue-type", queue_types)]);
    upstream->consumer_tag = fields_name(in, "consumer-tag", "");
    upstream->max_hops = (int64_t)fields_count(in, "max-hops", 1);
    upstream->expires = fields_integer(in, "expires", -1);
    upstream->message_ttl = fields_integer(in, "message-ttl", -1);
    upstream->reconnect_delay = definition_read_reconnect_delay(in);
    upstream->prefetch = definition_read_prefetch(in, "prefetch-count");
    upstream->no_ack = definition_read_no_ack(in);
    upstream->trusts_user_id = fields_boolean(in, "trust-user-id", false);
    upstream->cleans_up = fields_optional_word(in, "resource-cleanup-mode", cleanups) == 0;
    /* Bindings are always pipelined on the link's one channel, so these two are only checked. */
    fields_boolean(in, "bind-nowait", false);
    fields_optional_word(in, "channel-use-mode", channel_modes);
}

void upstream_read(struct upstream *upstream, struct fields *in)
{
    *upstream = (struct upstream){.uris = RING_OF(struct uri)};
    uris_read(in, "uri", URI_AMQP, &upstream->uris);
    read_options(upstream, in);
}

static void check_upstream(struct fields *in, struct author author)
{
    struct upstream upstream;
    definition_check_keys(in, "uri " UPSTREAM_KEYS);
    upstream_read(&upstream, in);
    definition_check_local(in, &upstream.uris, author);
    uris_free(&upstream.uris);
}

static void check_set(struct fields *in, struct author author)
{
    if (!json_is_array(in->object))
        fields_refuse(in, "value", "a list of objects");
    for (size_t i = 0; !in->failed && i < json_array_size(in->object); i++) {
        struct fields member = {json_array_get(in->object, i), in->err, false};
        definition_check_keys(&member, "upstream " UPSTREAM_KEYS);
        fields_name(&member, "upstream", FIELD_REQUIRED);
        read_options(&(struct upstream){0}, &member);
        in->failed = member.failed;
    }
}

/* ---- Links ---- */

/* One use of an upstream by a policy. */
struct upstream_use {
    struct bridges *bridges;
    struct definition definition;
    const struct policy *policy;
    json_t *value;
    uint64_t revision;
};

static void want_link(const struct upstream_use *use, enum destination_kind kind, struct bytes name, bool is_here)
{
    struct buffer identity = {0};
    buffer_add_u8(&identity, (uint8_t)kind);
    buffer_add_short(&identity, name);
    buffer_add_short(&identity, use->definition.parameter->name);
    buffer_add(&identity,
               document_bytes(json_object_get(use->value, kind == DESTINATION_QUEUE ? "queue" : "exchange")));
    char id[2 * sizeof(uint64_t) + 1];
    snprintf(id, sizeof id, "%016" PRIx64, hash_stable(buffer_bytes(&identity)));
    buffer_free(&identity);
    struct link_plan plan = {{kind == DESTINATION_QUEUE ? &queue_link_ops : &exchange_link_ops, use->definition,
                              bytes_of(id), use->revision, is_here},
                             use->value,
                             name};
    if (bridges_want(use->bridges, &plan.worker))
        (kind == DESTINATION_QUEUE ? queue_link_start : exchange_link_start)(use->bridges, &plan);
}

static bool is_federations_own(struct bytes arguments)
{
    return table_find(arguments, BYTES("x-internal-purpose"), &(struct field){0});
}

static void want_links(const struct upstream_use *use)
{
    struct vhost *vhost = use->definition.vhost;
    bool is_running = !definition_why_stopped(use->definition);
    bool is_here = is_running && definition_is_here(use->bridges->broker, use->definition);
    HASH_EACH (exchange, &vhost->exchanges, struct exchange, by_name)
        if (exchange->spec.name.size && !exchange->spec.internal &&
            policies_match(&vhost->policies, POLICY_EXCHANGES, exchange->spec.name).policies[POLICY_PLAIN] ==
                use->policy)
            want_link(use, DESTINATION_EXCHANGE, exchange->spec.name, is_here);
    HASH_EACH (queue, &vhost->queues, struct declared_queue, by_name) {
        const struct queue_spec *spec = &queue->identity.spec;
        if (queue->policies.policies[POLICY_PLAIN] == use->policy && spec->type != QUEUE_STREAM && !spec->exclusive &&
            !is_federations_own(spec->arguments))
            want_link(use, DESTINATION_QUEUE, spec->name, is_running && declared_queue_is_served_here(queue));
    }
}

/* A set that an earlier release stored may be invalid. */
static void use_upstream(struct upstream_use use, json_t *overrides)
{
    struct error err;
    struct upstream upstream;
    struct buffer text = {0};
    use.value = document_parse(use.definition.parameter->value, &err);
    json_object_update(use.value, overrides);
    struct fields in = fields_of(use.value, &err);
    upstream_read(&upstream, &in);
    uris_free(&upstream.uris);
    if (overrides)
        document_write(&text, overrides);
    use.revision = definition_revision(use.definition) ^ bytes_crc32(0, buffer_bytes(&text));
    if (!in.failed)
        want_links(&use);
    buffer_free(&text);
    json_decref(use.value);
}

/* These keys change what a link may take with the rights of the upstream's owner. */
static bool may_override(const struct upstream_use *use, const struct parameter *set, const json_t *member)
{
    struct bytes owner = table_string(set->notes, NOTE_OWNER);
    if (bytes_equal(owner, table_string(use->definition.parameter->notes, NOTE_OWNER)) ||
        !(json_object_get(member, "queue") || json_object_get(member, "exchange") ||
          json_object_get(member, "trust-user-id")))
        return true;
    struct principal *principal = principal_of_bridge(use->bridges->broker, owner, set->name);
    bool is_administrator = principal && principal->impersonates;
    principal_release(principal);
    if (!is_administrator)
        logger_limited(LOGGER_WARNING,
                       "upstream set '%.*s' gets no link to '%.*s': only that upstream's owner or an administrator may "
                       "set its queue, exchange or trust-user-id",
                       BYTES_ARGS(set->name), BYTES_ARGS(use->definition.parameter->name));
    return is_administrator;
}

static void use_set(struct upstream_use use, struct bytes name)
{
    struct parameter_names names = {use.definition.vhost->name, COMPONENT_UPSTREAM_SET, name};
    const struct parameter *set = parameter_find(use.bridges->broker, names);
    json_t *members = set ? document_parse(set->value, &(struct error){0}) : NULL;
    for (size_t i = 0; set && i < json_array_size(members); i++) {
        json_t *member = json_array_get(members, i);
        /* The upstream's owner has not agreed to any other address. */
        json_object_del(member, "uri");
        if (bytes_equal(document_bytes(json_object_get(member, "upstream")), use.definition.parameter->name) &&
            may_override(&use, set, member))
            use_upstream(use, member);
    }
    json_decref(members);
}

static bool matches(struct bytes source, struct bytes name)
{
    struct pattern *pattern = source.size ? pattern_compile(source, &(struct error){0}) : NULL;
    bool is_match = pattern && pattern_matches(pattern, name);
    pattern_free(pattern);
    return is_match;
}

static void plan(struct bridges *bridges, struct definition definition)
{
    struct bytes name = definition.parameter->name;
    HASH_EACH (policy, &definition.vhost->policies.tables[POLICY_PLAIN], struct policy, by_name) {
        struct upstream_use use = {.bridges = bridges, .definition = definition, .policy = policy};
        struct bytes keys = policy->spec.definition, set = table_string(keys, COMPONENT_UPSTREAM_SET);
        if (bytes_equal(table_string(keys, COMPONENT_UPSTREAM), name) || bytes_equal(set, BYTES("all")) ||
            matches(table_string(keys, BYTES("federation-upstream-pattern")), name))
            use_upstream(use, NULL);
        else if (set.size)
            use_set(use, set);
    }
}

const struct bridge_kind upstream_kind = {"federation-upstream", false, check_upstream, plan};
const struct bridge_kind upstream_set_kind = {"federation-upstream-set", false, check_set, NULL};
