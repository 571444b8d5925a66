/* Uploads a stream's committed entries as objects, and its older manifest items as pages. An upload refers to the
 * blocks that the log has read, so the loop thread never copies or hashes a message. */
#include "core/base/logger.h"
#include "streams/tiering/tier_leader.h"

enum {
    UPLOADS_MAX = 8,
    OBJECT_SIZE_MIN = 4096,
    /* The blocks also hold control entries, so a draft may keep more in memory than it has to upload. */
    PINNED_SIZE_MAX = 12 * 1024 * 1024,
    READ_RETRY_DELAY = 5000, /* Milliseconds. */
    ENTRY_COST = 4,
};

static struct tier_leader *leader_of(struct uploader *uploader)
{
    return CONTAINER_OF(uploader, struct tier_leader, uploader);
}

/* Retention removes whole objects, so they are no larger than the stream's segments. */
static uint64_t object_size_of(const struct tier *tier)
{
    return MIN(MAX(tier->stream->segment_size, OBJECT_SIZE_MIN), tier_tiering(tier)->options.object_size);
}

/* Names the item, gives the put its header, and submits it. */
static void submit(struct tier_leader *leader, struct upload *upload, struct bytes body, uint32_t first_block_size)
{
    struct tier *tier = leader->tier;
    struct manifest_item *item = &upload->item;
    struct object_header header =
        object_header_write(upload->put, item->is_page ? OBJECT_PAGE : OBJECT_ENTRIES, tier_describe(tier), body);
    item->head_size = header.size + first_block_size;
    item->checksum = header.checksum;
    item->epoch = tier->manifest.epochs.count - 1;
    item->term = replica_term(&tier->stream->appender.replica);
    random_fill(&item->nonce, sizeof item->nonce);
    upload->put->name = tier_item_name(tier, item);
    tier_leader_submit(leader, upload->put);
}

/* ---- Drafting ---- */

static void end_draft(struct uploader *uploader)
{
    struct tier_leader *leader = leader_of(uploader);
    object_request_release(&uploader->draft.put);
    ring_free(&uploader->blocks);
    log_reader_close(&uploader->reader);
    task_cancel(&uploader->job.task);
    tiering_end_draft(tier_tiering(leader->tier));
    loop_defer(tier_leader_loop(leader), &leader->wake);
}

static void submit_draft(struct uploader *uploader)
{
    struct buffer index = {0};
    block_index_encode(&uploader->blocks, &index);
    submit(leader_of(uploader), &uploader->draft, buffer_bytes(&index),
           RING_AT(&uploader->blocks, struct indexed_block, 0).size);
    buffer_free(&index);
    RING_PUSH(&uploader->uploads, struct upload) = uploader->draft;
    uploader->next = uploader->draft.item.end;
    uploader->draft.put = NULL;
}

/* A stream that was once compacted has entries with fewer messages than offsets. */
static uint64_t count_messages(const struct entry *entry)
{
    uint64_t count = 0;
    for (struct chunk chunk = {.offset = entry->offset}; (chunk = chunk_from(entry, chunk.offset + chunk.count)).count;)
        count += chunk.count;
    return count;
}

static void add_entry(struct uploader *uploader, const struct entry *entry)
{
    struct upload *draft = &uploader->draft;
    struct tier_point *end = &draft->item.end;
    const struct object_slice *last_slice = ring_last(&draft->put->slices);
    struct indexed_block *block = ring_last(&uploader->blocks);
    if (!block)
        draft->item.first.timestamp = entry->timestamp;
    if (!block || block->size >= tier_tiering(leader_of(uploader)->tier)->options.block_size) {
        block = ring_push(&uploader->blocks);
        *block = (struct indexed_block){0};
    }
    if (!last_slice || last_slice->block != entry->block)
        uploader->pinned_size += uploader->reader.block_size;
    indexed_block_add(block, entry);
    object_put_add(draft->put, entry_bytes(entry), entry->block);
    *end = (struct tier_point){entry_end_offset(entry), end->position + entry_bytes(entry).size,
                               end->count + count_messages(entry), entry->timestamp};
    draft->last_chunk_offset = entry->offset;
}

static enum job_status draft_next(struct job *job)
{
    struct uploader *uploader = CONTAINER_OF(job, struct uploader, job);
    const struct tier *tier = leader_of(uploader)->tier;
    uint64_t offset = uploader->draft.item.end.offset, end = stream_committed_end(tier->stream);
    bool is_full = uploader->draft.put->size >= object_size_of(tier) || uploader->pinned_size >= PINNED_SIZE_MAX;
    struct entry entry;
    enum log_read result = is_full || offset >= end
                               ? LOG_READ_END
                               : log_read(&uploader->reader, (struct entry_target){TARGET_OFFSET, offset}, &entry);
    if (result == LOG_READ_WAIT)
        return JOB_WAIT;
    if (result == LOG_READ_FOUND && entry_end_offset(&entry) <= end) {
        add_entry(uploader, &entry);
        return JOB_AGAIN;
    }
    /* The log has reported its damage, and is repaired from another member if there is one. */
    if (uploader->blocks.count)
        submit_draft(uploader);
    else
        uploader->paused_until = job->loop->now + READ_RETRY_DELAY;
    end_draft(uploader);
    return JOB_WAIT;
}

/* Moves on past what a restore has added to the manifest, and past what retention has removed before its upload. */
static struct tier_point next_start(const struct tier_leader *leader)
{
    const struct tier *tier = leader->tier;
    struct tier_point next = leader->uploader.next;
    if (next.offset <= tier->manifest.end.offset)
        next = tier->manifest.end;
    next.offset = MAX(next.offset, tier->stream->first_offset);
    return next;
}

static void begin_draft(struct task *task)
{
    struct uploader *uploader = CONTAINER_OF(task, struct uploader, admitted);
    struct tier_point start = next_start(leader_of(uploader));
    uploader->draft = (struct upload){.item = {.first = start, .end = start}, .put = object_put(NO_OBJECT_NAME)};
    uploader->pinned_size = 0;
    job_wake(&uploader->job);
}

static bool is_object_due(struct tier_leader *leader)
{
    struct uploader *uploader = &leader->uploader;
    const struct tier *tier = leader->tier;
    struct tier_point start = next_start(leader);
    uint64_t end = stream_committed_end(tier->stream), now = tier_leader_loop(leader)->now;
    if (uploader->due_at && tier_leader_has_reached(leader, uploader->due_at)) {
        uploader->due_end = end;
        uploader->due_at = 0;
    }
    if (!uploader->due_at && MAX(start.offset, uploader->due_end) < end) {
        uploader->due_at = now + tier_leader_upload_delay(leader);
        tier_leader_has_reached(leader, uploader->due_at);
    }
    if (start.offset >= end)
        return false;
    uint64_t drafted_size = start.position - tier->manifest.end.position;
    if (start.offset >= uploader->due_end &&
        retention_unuploaded_size(tier->stream) < drafted_size + object_size_of(tier))
        return false;
    return tier_leader_has_reached(leader, uploader->paused_until);
}

/* ---- Logging ---- */

static void log_finished_objects(struct tier_leader *leader)
{
    struct ring *uploads = &leader->uploader.uploads;
    for (struct upload *upload; (upload = ring_first(uploads)) && upload->put->is_done; ring_pop(uploads)) {
        struct buffer *out = tier_begin_record(leader->tier, TIER_OBJECT);
        manifest_item_encode(&upload->item, out);
        buffer_add_varint(out, upload->last_chunk_offset);
        object_request_release(&upload->put);
    }
}

static void upload_page_if_due(struct tier_leader *leader)
{
    const struct manifest *manifest = &leader->tier->manifest;
    const struct ring *items = &manifest->items;
    size_t length = tier_tiering(leader->tier)->options.page_length;
    if (items->count < length || RING_AT(items, struct manifest_item, items->count - length).is_page)
        return;
    size_t first = manifest_first_object(manifest);
    struct manifest_item page = {RING_AT(items, struct manifest_item, first).first,
                                 RING_AT(items, struct manifest_item, first + length - 1).end, .is_page = true};
    if (page.first.offset < leader->uploader.proposed_page_end)
        return;
    struct buffer body = {0};
    manifest_items_encode(items, first, length, &body);
    leader->uploader.page = (struct upload){page, .put = object_put(NO_OBJECT_NAME)};
    submit(leader, &leader->uploader.page, buffer_bytes(&body), 0);
    buffer_free(&body);
}

static void continue_page(struct tier_leader *leader)
{
    struct upload *page = &leader->uploader.page;
    if (!page->put) {
        upload_page_if_due(leader);
    } else if (page->put->is_done) {
        manifest_item_encode(&page->item, tier_begin_record(leader->tier, TIER_PAGE));
        leader->uploader.proposed_page_end = page->item.end.offset;
        object_request_release(&page->put);
    }
}

void uploader_continue(struct tier_leader *leader)
{
    struct uploader *uploader = &leader->uploader;
    const struct stream *stream = leader->tier->stream;
    log_finished_objects(leader);
    continue_page(leader);
    /* A compaction pass could remove a tombstone after the values that it deletes have been uploaded. */
    if (stream->compaction.pass)
        tier_leader_has_reached(leader, tier_leader_loop(leader)->now + READ_RETRY_DELAY);
    else if (tier_is_wanted(stream) && is_object_due(leader) && !uploader->draft.put &&
             uploader->uploads.count < UPLOADS_MAX)
        tiering_await_draft(tier_tiering(leader->tier), &uploader->admitted);
}

bool uploader_is_failing(const struct uploader *uploader)
{
    const struct upload *first = ring_first(&uploader->uploads);
    return first && object_request_is_failing(first->put);
}

void uploader_init(struct tier_leader *leader)
{
    static const struct job_type type = {draft_next, ENTRY_COST, NULL};
    struct stream *stream = leader->tier->stream;
    struct uploader *uploader = &leader->uploader;
    /* What an earlier leader has left may have waited for any time. */
    *uploader = (struct uploader){.due_end = stream_committed_end(stream),
                                  .admitted.run = begin_draft,
                                  .uploads = RING_OF(struct upload),
                                  .blocks = RING_OF(struct indexed_block),
                                  .job = job_of(stream_loop(stream), &type)};
    log_reader_init(&uploader->reader, stream->appender.replica.log, &uploader->job.task);
}

void uploader_close(struct tier_leader *leader)
{
    struct uploader *uploader = &leader->uploader;
    task_cancel(&uploader->admitted);
    if (uploader->draft.put)
        end_draft(uploader);
    RING_EACH (upload, &uploader->uploads, struct upload)
        object_request_release(&upload->put);
    ring_free(&uploader->uploads);
    object_request_release(&uploader->page.put);
}
