#include "simulation/tiered_cluster.h"

#include <inttypes.h>

#include "broker/ops/tiering_admin.h"
#include "streams/tiering/catalog.h"
#include "support/numbered.h"
#include "support/publish_batches.h"

enum { PREFETCH = 50, TIMESTAMP_AT = 8, OFFSET_AT = 24 };

struct declared_queue *tiered_queue(struct host *host)
{
    return host_is_ready(host) ? declared_queue_find(host->node.guest.vhost, TIERED_STREAM) : NULL;
}

struct stream *tiered_member(struct host *host)
{
    const struct declared_queue *queue = tiered_queue(host);
    return queue && queue->local ? stream_if_sound(queue->local) : NULL;
}

struct stream *tiered_leader(struct tiered_cluster *cluster)
{
    for (unsigned i = 0; i < cluster->size; i++) {
        struct stream *stream = tiered_member(&cluster->world.hosts[i]);
        if (stream && stream->serving)
            return stream;
    }
    return NULL;
}

void tiered_fail(struct tiered_cluster *cluster, const char *fault)
{
    struct buffer state = {0};
    for (unsigned i = 0; i < cluster->world.host_count; i++) {
        const struct stream *stream = tiered_member(&cluster->world.hosts[i]);
        if (stream)
            buffer_format(
                &state, "\nhost%u%s: first %" PRIu64 ", local from %" PRIu64 ", uploaded to %" PRIu64 ", end %" PRIu64,
                i, stream->serving ? " (serving)" : "", stream->first_offset, stream_local_first(stream),
                stream_remote_end(stream), stream_committed_end(stream));
    }
    cr_assert_fail("seed %" PRIu64 " at %" PRIu64 " ms: %s%.*s", cluster->seed, cluster->world.now, fault,
                   BYTES_ARGS(buffer_bytes(&state)));
}

static uint64_t note_first_offset(struct tiered_cluster *cluster)
{
    for (unsigned i = 0; i < cluster->world.host_count; i++) {
        const struct stream *stream = tiered_member(&cluster->world.hosts[i]);
        if (stream)
            cluster->first_offset = MAX(cluster->first_offset, stream->first_offset);
    }
    return cluster->first_offset;
}

/* ---- Publishing ---- */

static void take_confirms(struct task *task)
{
    struct tiered_writer *writer = CONTAINER_OF(task, struct tiered_writer, outcomes);
    bool accepted;
    for (uint64_t count; (count = take_confirm_run(writer->tracker, &writer->answered, &accepted));) {
        uint64_t end = (writer->id << 32) + writer->answered + 1;
        TIERED_CHECK(writer->cluster, accepted, "a publish was refused");
        ranges_add(&writer->cluster->confirmed, (struct range){end - count, end});
    }
}

/* No less than a message takes in a log, with an entry of its own. */
static uint64_t stored_size(uint64_t body_size)
{
    return body_size + 200;
}

void tiered_publish(struct tiered_cluster *cluster, struct host *host, unsigned count, uint32_t size)
{
    struct tiered_writer *writer = &cluster->writers[host->number];
    struct declared_queue *queue = tiered_queue(host);
    if (queue && !writer->tracker) {
        *writer =
            (struct tiered_writer){.cluster = cluster, .outcomes.run = take_confirms, .id = ++cluster->last_writer_id};
        writer->tracker = confirm_tracker_create(&host->node.loop, &writer->outcomes);
    }
    for (unsigned i = 0; queue && i < count; i++) {
        struct message *message =
            numbered_create((struct numbered){.number = (writer->id << 32) + ++writer->published, .size = size});
        struct confirm_token token = confirm_tracker_begin(writer->tracker);
        cluster->unseen_size += stored_size(size);
        queue_publish(queue->handle, message, token);
        confirm_token_answer(token, 1, true);
        message_release(message);
    }
}

bool tiered_is_answered(const struct tiered_cluster *cluster)
{
    for (const struct tiered_writer *writer = cluster->writers; writer < cluster->writers + HOSTS_MAX; writer++)
        if (writer->tracker && writer->answered < writer->published)
            return false;
    return true;
}

/* ---- Reading ---- */

static struct seen_message *message_at(struct tiered_cluster *cluster, uint64_t offset)
{
    while (cluster->messages.count <= offset)
        RING_PUSH(&cluster->messages, struct seen_message) = (struct seen_message){0};
    return ring_at(&cluster->messages, offset);
}

static void check_order(struct tiered_reader *reader, uint64_t offset)
{
    struct tiered_cluster *cluster = reader->cluster;
    bool skips_nothing = reader->has_begun || reader->start.kind != START_TIME
                             ? offset <= reader->next
                             : offset == 0 || message_at(cluster, offset - 1)->timestamp < reader->start.value;
    TIERED_CHECK(cluster, skips_nothing || offset <= note_first_offset(cluster), "a reader skips to %" PRIu64, offset);
    TIERED_CHECK(cluster, !reader->has_begun || offset >= reader->next, "a reader goes back to %" PRIu64, offset);
    reader->has_begun = true;
    reader->next = offset + 1;
}

static void note_message(struct tiered_reader *reader, uint64_t offset, struct numbered numbered)
{
    struct tiered_cluster *cluster = reader->cluster;
    check_order(reader, offset);
    struct seen_message *seen = message_at(cluster, offset);
    if (seen->number == numbered.number)
        return;
    TIERED_CHECK(cluster, !seen->number, "offset %" PRIu64 " has had two messages", offset);
    TIERED_CHECK(cluster, ranges_next_absent(&cluster->seen, numbered.number) == numbered.number,
                 "the message at %" PRIu64 " is at another offset too", offset);
    ranges_add(&cluster->seen, (struct range){numbered.number, numbered.number + 1});
    *seen = (struct seen_message){.number = numbered.number, .size = stored_size(numbered.size)};
    cluster->unseen_size -= seen->size;
}

static void note_chunk(struct tiered_reader *reader, struct bytes wire)
{
    struct tiered_cluster *cluster = reader->cluster;
    struct scanner items = scanner_of(bytes_skip(wire, CHUNK_HEADER_SIZE));
    cluster->largest_chunk = MAX(cluster->largest_chunk, wire.size);
    for (uint64_t offset = load_u64(wire.data + OFFSET_AT); items.rest.size; offset++) {
        struct bytes content = chunk_scan_item(&items).content;
        const uint8_t *body = memmem(content.data, content.size, "message#", sizeof(uint64_t));
        cr_assert_not_null(body);
        note_message(reader, offset,
                     (struct numbered){.number = load_u64(body + sizeof(uint64_t)),
                                       .size = (uint32_t)(content.data + content.size - body)});
        message_at(cluster, offset)->timestamp = load_u64(wire.data + TIMESTAMP_AT);
    }
}

static void take_chunks(struct task *task)
{
    struct tiered_reader *reader = CONTAINER_OF(task, struct tiered_reader, wake);
    for (; chunk_reader_is_open(&reader->chunks) && reader->credit; reader->credit--) {
        struct read_chunk chunk;
        enum log_read result = chunk_reader_next(&reader->chunks, &chunk);
        TIERED_CHECK(reader->cluster, result != LOG_READ_DAMAGED, "%s", reader->chunks.cursor.log.fault->text);
        if (result != LOG_READ_FOUND)
            return;
        note_chunk(reader, chunk.wire);
    }
}

static void deliver(struct consumer *consumer, const struct delivery *delivery)
{
    struct tiered_reader *reader = CONTAINER_OF(consumer, struct tiered_reader, consumer);
    struct numbered numbered = {0};
    TIERED_CHECK(reader->cluster, numbered_read(delivery->message, &numbered), "a message is damaged");
    note_message(reader, numbered_header(delivery->message, "x-stream-offset"), numbered);
    reader->delivered++;
}

static bool has_room(struct consumer *consumer)
{
    return true;
}

static void dropped(struct consumer *consumer, const struct error *cause)
{
    tiered_fail(CONTAINER_OF(consumer, struct tiered_reader, consumer)->cluster,
                xformat("a consumer was dropped: %s", cause ? cause->text : "no cause"));
}

static void close_reader(struct tiered_reader *reader)
{
    if (reader->consumer.queue)
        queue_detach(&reader->consumer);
    chunk_reader_close(&reader->chunks);
    task_cancel(&reader->wake);
}

static void attach(struct tiered_reader *reader, struct queue *queue)
{
    static const struct consumer_ops ops = {.has_room = has_room, .deliver = deliver, .dropped = dropped};
    struct stream_start start = reader->start;
    struct field from = start.kind == START_FIRST  ? field_string("first")
                        : start.kind == START_TIME ? field_timestamp(start.value / 1000)
                                                   : field_long((int64_t)start.value);
    struct error err;
    reader->consumer = (struct consumer){.ops = &ops, .options.prefetch = PREFETCH};
    TIERED_CHECK(reader->cluster, queue_attach(queue, &reader->consumer, TABLE(ENTRY("x-stream-offset", from)), &err),
                 "%s", err.text);
    queue_resume(&reader->consumer);
}

void tiered_seek(struct tiered_cluster *cluster, struct host *host, enum reader_kind kind, struct stream_start start)
{
    struct tiered_reader *reader = &cluster->readers[host->number][kind];
    if (!tiered_member(host))
        return;
    close_reader(reader);
    *reader = (struct tiered_reader){cluster, .wake.run = take_chunks, .start = start,
                                     .next = start.kind == START_OFFSET ? start.value : 0,
                                     .credit = kind == READER_TAIL ? UINT64_MAX : 1};
    if (kind == READER_AMQP) {
        attach(reader, tiered_queue(host)->handle);
        return;
    }
    chunk_reader_open(&reader->chunks, tiered_queue(host)->local, &reader->wake);
    chunk_reader_seek(&reader->chunks, start);
    loop_defer(&host->node.loop, &reader->wake);
}

void tiered_read(struct tiered_cluster *cluster, struct host *host, uint64_t count)
{
    struct tiered_reader *reader = &cluster->readers[host->number][READER_CHUNKS];
    if (chunk_reader_is_open(&reader->chunks) && reader->credit == 0)
        loop_defer(&host->node.loop, &reader->wake);
    reader->credit += count;
    reader = &cluster->readers[host->number][READER_AMQP];
    struct settlement settlement = {reader->settled, MIN(count, reader->delivered - reader->settled),
                                    .outcome = OUTCOME_ACK};
    reader->settled += settlement.count;
    if (reader->consumer.queue && settlement.count)
        queue_settle(&reader->consumer, &settlement);
}

void tiered_close_readers(struct tiered_cluster *cluster, struct host *host)
{
    for (size_t kind = 0; kind < READER_KIND_COUNT; kind++)
        close_reader(&cluster->readers[host->number][kind]);
}

void tiered_read_to(struct tiered_cluster *cluster, struct host *host, enum reader_kind kind, struct stream_start start,
                    uint64_t end)
{
    struct tiered_reader *reader = &cluster->readers[host->number][kind];
    tiered_seek(cluster, host, kind, start);
    TIERED_AWAIT(cluster, reader->has_begun);
    TIERED_CHECK(cluster,
                 start.kind == START_TIME ? message_at(cluster, reader->next - 1)->timestamp >= start.value ||
                                                !message_at(cluster, reader->next - 1)->timestamp
                                          : reader->next > start.value,
                 "a reader begins too early");
    TIERED_AWAIT(cluster, (tiered_read(cluster, host, start.kind == START_FIRST ? 1000 : 4), reader->next >= end));
    close_reader(reader);
}

void tiered_check_messages(struct tiered_cluster *cluster)
{
    uint64_t unseen = 0, *last = xcalloc(cluster->last_writer_id + 1, sizeof *last);
    RING_EACH (message, &cluster->messages, const struct seen_message) {
        unseen += !message->number;
        TIERED_CHECK(cluster, !message->number || message->number > last[message->number >> 32],
                     "offset %zu is out of its publisher's order", message_index);
        last[message->number >> 32] = message->number;
    }
    free(last);
    uint64_t missing = 0;
    for (struct range run = ranges_from(&cluster->confirmed, 0); run.first != UINT64_MAX;
         run = ranges_from(&cluster->confirmed, run.end))
        missing += run.end - run.first - ranges_overlap(&cluster->seen, run);
    TIERED_CHECK(cluster, missing <= unseen, "%" PRIu64 " confirmed messages are missing", missing - unseen);
}

/* ---- The whole ---- */

static void observe(struct world *world, struct host *host)
{
    struct tiered_cluster *cluster = CONTAINER_OF(world, struct tiered_cluster, world);
    sim_bucket_advance(&cluster->bucket, host->node.loop.wall);
    const struct stream *stream = tiered_member(host);
    if (stream)
        cluster->first_offset = MAX(cluster->first_offset, stream->first_offset);
    if (stream && host != cluster->second && !chunk_reader_is_open(&cluster->readers[host->number][READER_TAIL].chunks))
        tiered_seek(cluster, host, READER_TAIL,
                    FROM_OFFSET(MIN(cluster->messages.count, stream_committed_end(stream))));
}

void tiered_finish(struct tiered_cluster *cluster, struct call *call, bool started)
{
    TIERED_AWAIT(cluster, !started || call->done);
    TIERED_CHECK(cluster, started && !request_failed(&call->request), "%s", call->request.err.text);
}

void tiered_crash(struct tiered_cluster *cluster, struct host *host, enum sim_crash kind)
{
    struct tiered_writer *writer = &cluster->writers[host->number];
    if (writer->tracker)
        confirm_tracker_abandon(writer->tracker);
    writer->tracker = NULL;
    tiered_close_readers(cluster, host);
    host_crash(host, kind);
}

bool tiered_is_whole(struct tiered_cluster *cluster)
{
    const struct stream *leader = tiered_leader(cluster);
    for (struct host *host = cluster->world.hosts; host < cluster->second; host++) {
        const struct stream *stream = tiered_member(host);
        if (!leader || !stream || !nodes_have_booted(host->node.broker) ||
            topology_is_behind(host->node.broker->topology))
            return false;
        const struct replica *topology = &host->node.broker->topology->replica;
        struct placement placement = placement_of(tiered_queue(host));
        if (!placement.settled || placement.members.count != cluster->size ||
            stream->appender.replica.applied.index != leader->appender.replica.proposed.index ||
            topology->proposed.index != cluster->world.hosts[0].node.broker->topology->replica.applied.index ||
            replica_members(topology)->count != cluster->size ||
            members_voter_count(replica_members(topology)) != cluster->size)
            return false;
    }
    return true;
}

bool tiered_is_uploaded(struct tiered_cluster *cluster)
{
    struct stream *leader = tiered_leader(cluster);
    return leader && tiered_is_answered(cluster) && stream_remote_end(leader) == stream_committed_end(leader) &&
           stream_tier_status(&leader->queue).lag == 0;
}

static void ignore(struct task *task)
{
}

uint64_t tiered_restore(struct tiered_cluster *cluster, struct host *host, struct tier_epoch epoch)
{
    if (!host_is_up(host))
        host_start(host);
    TIERED_AWAIT(cluster, host_is_ready(host));
    struct task wake = {.run = ignore};
    struct catalog_search search;
    catalog_search_start(&search, host->node.options.tiering.store,
                         catalog_prefix(stream_digest(BYTES("/"), TIERED_STREAM)), &wake);
    do {
        enum log_read result = LOG_READ_WAIT;
        TIERED_AWAIT(cluster, (result = catalog_search_next(&search)) != LOG_READ_WAIT);
        TIERED_CHECK(cluster, result == LOG_READ_FOUND && !search.err.code, "no checkpoint: %s", search.err.text);
    } while (!tier_epoch_equals(search.epoch, epoch));
    struct call call;
    tiered_finish(cluster, &call, tiering_prepare_restore(&host->node.guest, &search.checkpoint, call_begin(&call)));
    struct query query;
    uint64_t end = stored_checkpoint_end(&search.checkpoint);
    batches_ask_with(&query, tiered_queue(host)->handle, QUERY_RESTORE, search.bytes);
    catalog_search_end(&search);
    task_cancel(&wake);
    TIERED_AWAIT(cluster, batches_is_answered(&query));
    TIERED_CHECK(cluster, !request_failed(&query.request), "%s", query.request.err.text);
    query_reset(&query);
    return end;
}

void tiered_init(struct tiered_cluster *cluster, uint64_t seed, unsigned size)
{
    *cluster = (struct tiered_cluster){.seed = seed,
                                       .size = size,
                                       .second = &cluster->world.hosts[size],
                                       .no_peers = RING_OF(char *),
                                       .messages = RING_OF(struct seen_message)};
    world_init(&cluster->world, seed, size + 1, size);
    sim_bucket_init(&cluster->bucket, ~seed);
    cluster->world.observe = observe;
    for (struct host *host = cluster->world.hosts; host <= cluster->second; host++) {
        host->node.bucket = &cluster->bucket;
        host->node.options.tiering = TIERING_SMALL;
    }
    cluster->second->node.options.peers = &cluster->no_peers;
    cluster->second->node.bucket_user = SECOND_CLUSTER;
}

void tiered_start(struct tiered_cluster *cluster, struct bytes arguments)
{
    struct host *hosts = cluster->world.hosts;
    for (unsigned i = 0; i < cluster->size; i++)
        host_start(&hosts[i]);
    for (unsigned i = 0; i < cluster->size; i++)
        TIERED_AWAIT(cluster, host_is_ready(&hosts[i]));
    struct bytes sized = TABLE(ENTRY("x-stream-max-segment-size-bytes", field_long(TIERED_SEGMENT_SIZE)));
    struct queue_spec spec = queue_spec_of("s", QUEUE_STREAM, pack("rr", sized, arguments));
    struct call call;
    struct name name;
    tiered_finish(cluster, &call, broker_declare_queue(&hosts[0].node.guest, spec, &name, call_begin(&call)));
    TIERED_AWAIT(cluster, tiered_leader(cluster));
}

void tiered_free(struct tiered_cluster *cluster)
{
    for (struct host *host = cluster->world.hosts; host <= cluster->second; host++)
        if (host_is_up(host))
            tiered_crash(cluster, host, SIM_KILL);
    world_free(&cluster->world);
    sim_bucket_free(&cluster->bucket);
    ring_free(&cluster->messages);
    ranges_free(&cluster->confirmed);
    ranges_free(&cluster->seen);
}
