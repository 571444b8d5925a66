#include "support/publish_batches.h"

#include "broker/ops/stream_access.h"
#include "streams/publish_batch.h"

enum { CRC_AT = 32, OFFSET_AT = 24 };

static void send_batch(struct queue *stream, enum publish_batch_kind kind, const char *name, struct buffer *body,
                       struct confirm_token token)
{
    struct message *batch = publish_batch_create(kind, bytes_of(name), buffer_bytes(body));
    queue_publish(stream, batch, token);
    message_release(batch);
    buffer_free(body);
}

void batches_publish(struct test_sender *sender, struct queue *stream, const char *reference, struct range ids,
                     uint32_t size)
{
    struct buffer body = {0};
    for (uint64_t id = ids.first; id < ids.end; id++) {
        buffer_add_u64(&body, id);
        buffer_add_u32(&body, size);
        put_u64(memset(buffer_extend(&body, size), (uint8_t)id, size), id);
    }
    struct confirm_token token = confirm_tracker_begin(sender->tracker);
    send_batch(stream, PUBLISH_BATCH_ITEMS, reference, &body, token);
    confirm_token_answer(token, 1, true);
}

void batches_store_offset(struct queue *stream, const char *name, uint64_t offset)
{
    struct buffer body = {0};
    buffer_add_u64(&body, offset);
    send_batch(stream, PUBLISH_BATCH_OFFSET, name, &body, (struct confirm_token){0});
}

/* ---- Queries ---- */

static void note_answered(struct task *task)
{
    task->run = NULL;
}

void batches_ask(struct query *query, struct queue *stream, enum query_kind kind, const char *name)
{
    batches_ask_with(query, stream, kind, bytes_of(name));
}

void batches_ask_with(struct query *query, struct queue *stream, enum query_kind kind, struct bytes question)
{
    *query = (struct query){.request.done.run = note_answered, .kind = kind};
    buffer_add(&query->question, question);
    queue_ask(stream, query);
}

bool batches_is_answered(const struct query *query)
{
    return query->request.done.run == NULL;
}

int64_t batches_take_answer(struct query *query)
{
    cr_assert(batches_is_answered(query) && !request_failed(&query->request), "%s", query->request.err.text);
    struct scanner in = scanner_of(buffer_bytes(&query->answer));
    int64_t value = in.rest.size ? (int64_t)scan_u64(&in) : NOT_TRACKED;
    query_reset(query);
    return value;
}

/* ---- Reading chunks ---- */

static void compare_with_file(struct disk *disk, const struct read_chunk *chunk)
{
    uint8_t *copy = xmalloc(chunk->wire.size);
    cr_assert_eq(disk->read(disk, chunk->file, copy, chunk->wire.size, chunk->position), (ssize_t)chunk->wire.size);
    cr_assert(bytes_equal((struct bytes){copy, chunk->wire.size}, chunk->wire), "the file has other bytes");
    free(copy);
}

static void take_chunk(struct chunk_sink *chunk_sink, const struct read_chunk *chunk)
{
    struct scanner items = scanner_of(bytes_skip(chunk->wire, CHUNK_HEADER_SIZE));
    uint64_t first = load_u64(chunk->wire.data + OFFSET_AT), offset = first;
    cr_assert_eq(load_u32(chunk->wire.data + CRC_AT), bytes_crc32(0, items.rest));
    while (items.rest.size)
        RING_PUSH(&chunk_sink->sink.received, struct received) =
            (struct received){.number = load_u64(chunk_scan_item(&items).content.data), .offset = offset++};
    cr_assert_eq(offset - first, chunk->count);
    if (chunk->file < 0)
        return;
    compare_with_file(&chunk_sink->node->disk->disk, chunk);
    chunk_sink->located++;
}

static void take_chunks(struct task *task)
{
    struct chunk_sink *chunk_sink = CONTAINER_OF(task, struct chunk_sink, wake);
    struct read_chunk chunk;
    while (chunk_reader_is_open(&chunk_sink->chunk_reader) && chunk_sink->sink.received.count < chunk_sink->limit &&
           (chunk_sink->result = chunk_reader_next(&chunk_sink->chunk_reader, &chunk)) == LOG_READ_FOUND)
        take_chunk(chunk_sink, &chunk);
}

void chunk_sink_open(struct chunk_sink *chunk_sink, struct node *node, const char *stream, struct stream_start start)
{
    *chunk_sink = (struct chunk_sink){.wake.run = take_chunks, .node = node, .limit = SIZE_MAX};
    sink_init(&chunk_sink->sink, 0);
    chunk_reader_open(&chunk_sink->chunk_reader, stream_find(node->guest.vhost, bytes_of(stream))->local,
                      &chunk_sink->wake);
    chunk_reader_seek(&chunk_sink->chunk_reader, start);
    loop_defer(&node->loop, &chunk_sink->wake);
}

void chunk_sink_close(struct chunk_sink *chunk_sink)
{
    chunk_reader_close(&chunk_sink->chunk_reader);
    task_cancel(&chunk_sink->wake);
    sink_close(&chunk_sink->sink);
}
