#include "broker/ops/tiering_admin.h"

#include "broker/auth/access.h"
#include "broker/model/state.h"
#include "broker/nodes/tiering_controller.h"
#include "broker/ops/operations.h"
#include "broker/ops/stream_access.h"
#include "broker/topology/topology.h"
#include "core/message/table.h"

/* ---- Settings ---- */

static struct bytes key_of(enum setting setting, bool as_policy_key)
{
    return bytes_skip(settings_argument(setting), as_policy_key ? strlen("x-") : 0);
}

static bool check_match(const struct broker *broker, const struct policy_match *match, const struct queue_spec *spec,
                        const char *label, bool as_policy_key, struct error *err)
{
    struct settings settings;
    policy_match_resolve(match, spec, BYTES(""), &settings);
    if (!settings_ask_for_tiering(&settings))
        return true;
    struct bytes key = key_of(settings_have(&settings, SETTING_LOCAL_RETENTION_BYTES) ? SETTING_LOCAL_RETENTION_BYTES
                                                                                      : SETTING_LOCAL_RETENTION_AGE,
                              as_policy_key);
    if (!broker->host.tiering)
        return error_set(err, ERROR_INVALID, "'%.*s' of %s needs an object store, and object_store.url is not set",
                         BYTES_ARGS(key), label);
    return !settings_have(&settings, SETTING_COMPACTION_HEADER) ||
           error_set(err, ERROR_INVALID, "%s cannot have both '%.*s' and '%.*s': a tiered stream is not compacted",
                     label, BYTES_ARGS(key), BYTES_ARGS(key_of(SETTING_COMPACTION_HEADER, as_policy_key)));
}

bool tiering_check_queue(const struct broker *broker, const struct policies *policies, const struct queue_spec *spec,
                         const char *label, struct error *err)
{
    if (spec->type != QUEUE_STREAM)
        return true;
    struct policy_match match = policies_match(policies, spec->type, spec->name);
    return check_match(broker, &match, spec, label, false, err);
}

static bool would_apply(const struct policy *policy, const struct policy *current, const struct queue_spec *spec)
{
    return spec->type == QUEUE_STREAM && (policy->targets & 1U << QUEUE_STREAM) &&
           (!current || bytes_equal(current->name, policy->name) || current->spec.priority <= policy->spec.priority) &&
           pattern_matches(policy->pattern, spec->name);
}

bool tiering_check_policy(const struct broker *broker, struct bytes vhost_name, enum policy_kind kind,
                          const struct policy *policy, struct error *err)
{
    const struct vhost *vhost = vhost_find(broker, vhost_name);
    struct policy_match match = {0};
    struct queue_spec any = {.type = QUEUE_STREAM};
    struct settings alone;
    match.policies[kind] = policy;
    policy_match_resolve(&match, &any, BYTES(""), &alone);
    if (!check_match(broker, &match, &any, "a policy", true, err))
        return false;
    if (!vhost || !(settings_ask_for_tiering(&alone) || settings_have(&alone, SETTING_COMPACTION_HEADER)))
        return true;
    HASH_EACH (queue, &vhost->queues, struct declared_queue, by_name) {
        match = queue->policies;
        if (!would_apply(policy, match.policies[kind], &queue->identity.spec))
            continue;
        match.policies[kind] = policy;
        if (!check_match(broker, &match, &queue->identity.spec, queue->identity.label, true, err))
            return false;
    }
    return true;
}

/* ---- Recovery ---- */

struct object_store *tiering_require_store(const struct broker *broker, struct error *err)
{
    if (!broker->options.tiering.store)
        error_format(err, ERROR_INVALID, "this node has no object store; set object_store.url");
    return broker->options.tiering.store;
}

/* `stream` may be NULL. A claim for another queue is that of a deleted stream of the same name. */
static bool check_not_deleted(const struct broker *broker, const struct declared_queue *stream, struct tier_epoch epoch,
                              struct error *err)
{
    struct epoch_claim claim;
    return !epoch_claim_find(broker, epoch, &claim) || (stream && claim.queue_id == stream->identity.id) ||
           error_set(err, ERROR_INVALID, "the stored stream %s has been deleted, and its objects are being removed",
                     epoch_name(epoch).text);
}

bool tiering_prepare_restore(struct client *client, const struct stored_checkpoint *checkpoint, struct request *request)
{
    struct broker *broker = client->broker;
    struct queue_spec spec = {checkpoint->stream.name, QUEUE_STREAM, .durable = true};
    const struct declared_queue *present = stream_find(client->vhost, spec.name);
    if (!settings_check_version(BYTES("restore_stream"), FEATURE_VERSION_2, broker->cluster.mesh.feature_version,
                                &request->err) ||
        !client_check_access(client, ACCESS_CONFIGURE, DESTINATION_QUEUE, spec.name, &request->err))
        return false;
    RING_EACH (epoch, &checkpoint->manifest.epochs, const struct tier_epoch)
        if (!check_not_deleted(broker, present, *epoch, &request->err))
            return false;
    if (present) {
        request_complete(request, broker->loop);
        return true;
    }
    /* The stream may have had its type from its vhost's default. */
    struct buffer arguments = {0};
    enum queue_type type;
    if (!settings_queue_type(checkpoint->stream.arguments, QUEUE_CLASSIC, "", &type, &(struct error){0}) ||
        type != QUEUE_STREAM)
        settings_add_queue_type(&arguments, QUEUE_STREAM);
    buffer_add(&arguments, checkpoint->stream.arguments);
    spec.arguments = buffer_bytes(&arguments);
    bool started = broker_declare_queue(client, spec, &(struct name){0}, request);
    buffer_free(&arguments);
    return started;
}

static struct scanner scan_epochs(struct bytes answer, uint64_t *end)
{
    struct scanner in = scanner_of(answer);
    *end = scan_varint(&in);
    return in;
}

bool tiering_check_adoption(const struct broker *broker, struct bytes epochs,
                            const struct stored_checkpoint *checkpoint, struct error *err)
{
    const struct ring *theirs = &checkpoint->manifest.epochs;
    struct tier_epoch last = RING_AT(theirs, struct tier_epoch, theirs->count - 1);
    uint64_t shared_end;
    bool adopts = false;
    size_t index = 0;
    for (struct scanner in = scan_epochs(epochs, &shared_end); in.rest.size; index++) {
        struct tier_epoch epoch = tier_epoch_scan(&in);
        if (index == theirs->count || !tier_epoch_equals(epoch, RING_AT(theirs, struct tier_epoch, index))) {
            shared_end = epoch.first_offset;
            break;
        }
        adopts |= !epoch_claim_find(broker, epoch, &(struct epoch_claim){0});
    }
    return !adopts || epoch_claim_find(broker, last, &(struct epoch_claim){0}) ||
           checkpoint->manifest.end.offset <= shared_end ||
           error_set(err, ERROR_INVALID,
                     "the stored stream %s has the offsets from %" PRIu64 " to before %" PRIu64
                     ", which this one has not inherited, and would be destroyed; restore that one, or use --force",
                     epoch_name(last).text, shared_end, checkpoint->manifest.end.offset);
}

bool tiering_take_ownership(const struct declared_queue *stream, struct bytes epochs, struct request *request)
{
    struct broker *broker = stream->vhost->broker;
    struct epoch_claim claim = {.queue_id = stream->identity.id,
                                .right = EPOCH_ADOPTED,
                                .stream = stream_digest(stream->vhost->name, stream->identity.spec.name)};
    for (struct scanner in = scan_epochs(epochs, &(uint64_t){0}); in.rest.size;)
        if (!check_not_deleted(broker, stream, tier_epoch_scan(&in), &request->err))
            return false;
    for (struct scanner in = scan_epochs(epochs, &(uint64_t){0}); in.rest.size;) {
        claim.epoch = tier_epoch_scan(&in);
        if (epoch_claim_find(broker, claim.epoch, &(struct epoch_claim){0}))
            continue;
        /* The commands of one turn apply together, so the request can wait for the last one. */
        request_cancel(request);
        epoch_claim_submit(broker, &claim, request);
        request->count++;
    }
    if (request->count == 0)
        request_complete(request, broker->loop);
    return true;
}
