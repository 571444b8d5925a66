/* The health of this node's files: what damage has cost, scrubbing, and backups. */
#include "broker/audit/audit.h"
#include "broker/broker.h"
#include "core/base/logger.h"
#include "mgmt/http/routes.h"
#include "store/backup/backup.h"
#include "store/check/losses.h"
#include "store/check/scrubber.h"

static struct store *store_of(const struct broker *broker)
{
    return broker_queue_host(broker)->store;
}

static void audit(struct api_call *call, const char *key)
{
    audit_emit(call->broker, call->client.principal, &(struct audit_event){.key = key, .is_logged = true});
}

/* ---- Damage. A key is the node's name and the loss's position in its list. ---- */

static struct bytes own_name(const struct view *view)
{
    return bytes_of(broker_options(view_broker(view))->node_name);
}

static json_t *render(const struct view *view, const struct row_key *key)
{
    const struct ring *losses = store_losses(store_of(view_broker(view)));
    if (!bytes_equal(key->parts[0], own_name(view)) || load_u32(key->parts[1].data) >= losses->count)
        return NULL;
    const struct loss *loss = ring_at(losses, load_u32(key->parts[1].data));
    const struct declared_queue *queue = declared_queue_by_id(view_broker(view), loss->log_id);
    json_t *row =
        json_pack("{so so sn sn sn sn sn}", "node", document_text(key->parts[0]), "file",
                  document_text(bytes_of(loss->file)), "vhost", "queue", "first_offset", "last_offset", "messages");
    document_set_count(row, "time", loss->time);
    if (queue) {
        document_set_text(row, "vhost", queue->vhost->name);
        document_set_text(row, "queue", queue->identity.spec.name);
    }
    if (loss->offsets.first < loss->offsets.end) {
        document_set_count(row, "first_offset", loss->offsets.first);
        document_set_count(row, "last_offset", loss->offsets.end - 1);
        document_set_count(row, "messages", loss->offsets.end - loss->offsets.first);
    }
    return row;
}

static json_t *render_acknowledged(const struct view *view, const struct row_key *key)
{
    json_t *row = render(view, key);
    struct error err;
    if (row && !store_may_acknowledge_losses(store_of(view_broker(view)), &err))
        document_set_string(row, "refusal", err.text);
    return row;
}

static void offer(struct table_scan *scan, struct vhost *vhost, struct hash_link *item)
{
    for (uint32_t i = 0; i < store_losses(store_of(view_broker(scan->view)))->count; i++) {
        uint8_t position[sizeof i];
        put_u32(position, i);
        listing_offer(scan, ROW_KEY(own_name(scan->view), {position, sizeof position}));
    }
}

static const struct row_source sources[] = {{offer, ONCE, PART_NONE}, {0}};

const struct collection damage_rows = {.sources = sources, .render = render};
const struct collection acknowledged_damage_rows = {.sources = sources, .render = render_acknowledged};

void damage_acknowledge_by_key(const struct view *view, const struct row_key *key)
{
    struct error err;
    if (bytes_equal(key->parts[0], own_name(view)) && !store_acknowledge_losses(store_of(view_broker(view)), &err))
        logger_limited(LOGGER_WARNING, "the damage stays on record: %s", err.text);
}

void api_acknowledge_damage(struct api_call *call)
{
    const struct store *store = store_of(call->broker);
    if (store_losses(store)->count && !store_may_acknowledge_losses(store, &call->request.err)) {
        api_refuse(call);
        return;
    }
    audit(call, "damage.acknowledged");
    api_for_each_unless_refused(call, damage_acknowledge_by_key);
}

/* ---- Scrubbing ---- */

static void reply_with_findings(struct api_call *call)
{
    const struct scrub_counts *before = call->state;
    struct scrub_counts after = scrubber_counts(store_of(call->broker));
    json_t *result = json_object();
    document_set_count(result, "bytes", after.bytes - before->bytes);
    document_set_count(result, "damaged_segments", after.damaged - before->damaged);
    document_set_count(result, "repaired_segments", after.healed - before->healed);
    document_set_count(result, "unacknowledged_losses", store_losses(store_of(call->broker))->count);
    api_reply(call, STATUS_OK, result);
}

void api_scrub(struct api_call *call)
{
    struct scrub_counts *before = api_attach(call, sizeof *before, NULL);
    *before = scrubber_counts(store_of(call->broker));
    api_await(call, true, STATUS_OK, reply_with_findings);
    scrubber_run(store_of(call->broker), &call->request.done);
}

/* ---- Backups ---- */

struct backup_call {
    struct backup *backup;
    struct buffer notes;
};

/* The first line is for the backup's marker. Each other names a queue of which this node has no copy. */
static void write_notes(struct broker *broker, struct buffer *notes)
{
    buffer_format(notes, "%s\n", nodes_count(broker) > 1 ? BACKUP_OF_MEMBER : BACKUP_OF_LONE_NODE);
    HASH_EACH (queue, broker_table(broker, TABLE_QUEUES), struct declared_queue, by_id)
        if (queue->identity.spec.durable && !(queue->local && queue->local->replica))
            buffer_format(notes, "%s\n", queue->identity.label);
}

static enum job_status send_backup(struct api_call *call)
{
    struct backup_call *state = call->state;
    enum backup_status status = backup_read(state->backup, &call->output, &call->request.err);
    if (status == BACKUP_WAITS || status == BACKUP_GOES_ON)
        return status == BACKUP_WAITS ? JOB_WAIT : JOB_AGAIN;
    buffer_add_u8(&call->output, status == BACKUP_FAILED ? BACKUP_FAILURE : BACKUP_END);
    buffer_add_long(&call->output,
                    status == BACKUP_FAILED ? bytes_of(call->request.err.text) : buffer_bytes(&state->notes));
    return api_end_output(call);
}

static void end_backup(void *context)
{
    struct backup_call *state = context;
    backup_end(state->backup);
    buffer_free(&state->notes);
}

void api_backup(struct api_call *call)
{
    struct backup_call *state = api_attach(call, sizeof *state, end_backup);
    state->backup = backup_begin(store_of(call->broker), call->http->body, &call->job.task, &call->request.err);
    if (!state->backup) {
        api_refuse(call);
        return;
    }
    audit(call, "backup.started");
    write_notes(call->broker, &state->notes);
    call->content_type = "application/octet-stream";
    call->step = send_backup;
    api_produce(call);
}
