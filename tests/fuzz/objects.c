/* A restore from a damaged bucket, and then reads, retention, uploads and a restart. A step changes one object:
 *
 *   kind: an enum object_change      payload: u8 which object | u16 position | bytes
 *
 * Hardly any damage gets past a checksum, so a script whose first kind is odd runs without them. */
#include "broker/ops/tiering_admin.h"
#include "fuzz/fuzz.h"
#include "streams/read/chunk_reader.h"
#include "streams/tiering/catalog.h"
#include "support/node.h"
#include "support/numbered.h"
#include "support/stored_stream.h"

/* Each has two kinds. A number is one of the checkpoint's, which keeps a correct checksum. */
enum object_change { CHANGE_BYTES, CHANGE_SIZE, CHANGE_NUMBER, CHANGE_NAME, CHANGE_COUNT };
enum { MODEL_MESSAGES = 52, MESSAGE_SIZE = 400, PIECE_SIZE = 256, CHUNKS_MAX = 200, NUMBERS_SEEDED = 40 };
/* Its rank among the objects. The one before it is the fallback. */
enum { LATEST_CHECKPOINT = 1 };

static void ignore(struct task *task)
{
}

static void start_node(struct node *node, struct sim_bucket *bucket, uint64_t seed)
{
    node_init(node, seed);
    node->bucket = bucket;
    node->options.tiering = TIERING_SMALL;
    node_start(node);
}

static void publish(struct node *node, struct queue *stream, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        struct message *message = numbered_create((struct numbered){.number = i, .size = MESSAGE_SIZE});
        queue_publish(stream, message, (struct confirm_token){0});
        message_release(message);
        node_pass_time(node, 10);
    }
    node_pass_time(node, 2 * TIERING_SMALL.upload_interval);
}

/* It has two checkpoints, a page, and objects of several blocks. */
static const struct sim_bucket *model_bucket(void)
{
    static struct sim_bucket models[2];
    struct sim_bucket *bucket = &models[fuzz_skips_checksums];
    if (bucket->objects.count)
        return bucket;
    struct node node;
    sim_bucket_init(bucket, 1);
    start_node(&node, bucket, 1);
    struct bytes arguments =
        TABLE(ENTRY("x-local-retention-bytes", field_long(0)), ENTRY("x-max-length-bytes", field_long(30000)));
    publish(&node, node_declare(&node, queue_spec_of("s", QUEUE_STREAM, arguments)), MODEL_MESSAGES);
    cr_assert(sim_bucket_count(bucket, "*.page") && sim_bucket_count(bucket, "catalog/*") == LATEST_CHECKPOINT + 1);
    node_free(&node);
    return bucket;
}

/* ---- Damage ---- */

static uint64_t *number_in(struct stored_checkpoint *checkpoint, size_t rank)
{
    enum { POINT_NUMBERS = sizeof(struct tier_point) / sizeof(uint64_t) };
    struct manifest *manifest = &checkpoint->manifest;
    uint64_t *singles[] = {&checkpoint->first_offset, &manifest->last_chunk_offset, &manifest->local_first,
                           &manifest->local_timestamp};
    if (rank < LENGTH(singles))
        return singles[rank];
    size_t index = (rank - LENGTH(singles)) / POINT_NUMBERS % (2 + 2 * manifest->items.count);
    struct tier_point *point = index ? &manifest->end : &manifest->start;
    if (index >= 2) {
        struct manifest_item *item = ring_at(&manifest->items, index / 2 - 1);
        point = index % 2 ? &item->end : &item->first;
    }
    return (uint64_t *[]){&point->offset, &point->position, &point->count, &point->timestamp}[rank % POINT_NUMBERS];
}

static void change_number(struct buffer *content, size_t rank, uint64_t value)
{
    struct stored_checkpoint checkpoint;
    if (!stored_checkpoint_parse(buffer_bytes(content), &checkpoint)) {
        *number_in(&checkpoint, rank) = value;
        struct buffer body = {0};
        buffer_add_varint(&body, checkpoint.time);
        buffer_add_long(&body, checkpoint.positions);
        buffer_add_varint(&body, checkpoint.first_offset);
        manifest_save(&checkpoint.manifest, &body);
        struct object_request *put = object_put(NO_OBJECT_NAME);
        object_header_write(put, OBJECT_CHECKPOINT, checkpoint.stream, buffer_bytes(&body));
        content->size = 0;
        buffer_add(content, RING_AT(&put->slices, struct object_slice, 0).bytes);
        object_request_release(&put);
        buffer_free(&body);
    }
    manifest_clear(&checkpoint.manifest);
}

/* The name is that of a copy, which the catalog's search and the collection of orphans then meet. */
static struct object_name check_name(struct bytes text)
{
    struct object_name name = {0};
    put_bytes((uint8_t *)name.text, (struct bytes){text.data, MIN(text.size, sizeof name.text - 1)});
    struct range offsets;
    struct checkpoint_name first, second;
    if (item_name_parse(&name, &offsets, &(bool){0}))
        cr_assert(offsets.first < offsets.end);
    if (checkpoint_name_parse(&name, &first)) {
        struct object_name again = checkpoint_name_format(first);
        cr_assert(checkpoint_name_parse(&again, &second) && tier_epoch_equals(first.epoch, second.epoch) &&
                  first.index == second.index && !second.is_unfinished);
    }
    if (epoch_name_parse(text, &first.epoch))
        cr_assert(epoch_name_parse(bytes_of(epoch_name(first.epoch).text), &second.epoch) &&
                  tier_epoch_equals(first.epoch, second.epoch));
    return name;
}

static void damage(struct sim_bucket *bucket, struct step step)
{
    struct scanner in = scanner_of(step.payload);
    const struct sim_object *object = ring_at(&bucket->objects, scan_u8(&in) % bucket->objects.count);
    struct object_name name = object->listed.name;
    struct buffer content = {0};
    buffer_add(&content, sim_object_bytes(object));
    size_t number = scan_u16(&in), position = MIN(number, content.size);
    enum object_change change = step.kind / 2 % CHANGE_COUNT;
    if (change == CHANGE_BYTES && position < content.size)
        put_bytes(content.data + position, (struct bytes){in.rest.data, MIN(in.rest.size, content.size - position)});
    else if (change == CHANGE_SIZE)
        content.size = position;
    else if (change == CHANGE_NUMBER)
        change_number(&content, number, scan_u64(&in));
    else if (change == CHANGE_NAME)
        name = check_name(in.rest);
    sim_bucket_write(bucket, name, buffer_bytes(&content), 0);
    buffer_free(&content);
}

/* ---- Using what is left ---- */

static void read_from(struct node *node, struct queue *stream, struct stream_start start)
{
    struct task wake = {.run = ignore};
    struct chunk_reader reader;
    struct read_chunk chunk;
    enum log_read result = LOG_READ_WAIT;
    chunk_reader_open(&reader, stream, &wake);
    chunk_reader_seek(&reader, start);
    for (unsigned calls = 0; result == LOG_READ_WAIT || result == LOG_READ_FOUND; calls++) {
        cr_assert(calls < CHUNKS_MAX, "a read never ends");
        if ((result = chunk_reader_next(&reader, &chunk)) == LOG_READ_WAIT)
            node_settle(node);
    }
    cr_assert(result == LOG_READ_END || reader.cursor.log.fault->text[0]);
    chunk_reader_close(&reader);
}

/* Returns NULL if the restore was refused. */
static struct queue *restore(struct node *node, const struct catalog_search *search)
{
    struct call call;
    if (!node_finish(node, &call, tiering_prepare_restore(&node->guest, &search->checkpoint, call_begin(&call))))
        return NULL;
    struct declared_queue *queue = declared_queue_find(node->guest.vhost, search->checkpoint.stream.name);
    if (!queue)
        return NULL;
    struct query query = {.request.done.run = ignore, .kind = QUERY_RESTORE};
    buffer_add(&query.question, search->bytes);
    queue_ask(queue->handle, &query);
    node_settle(node);
    bool is_restored = !request_failed(&query.request);
    query_reset(&query);
    query.kind = QUERY_EPOCHS;
    queue_ask(queue->handle, &query);
    node_settle(node);
    node_finish(node, &call, tiering_take_ownership(queue, buffer_bytes(&query.answer), call_begin(&call)));
    query_reset(&query);
    return is_restored ? queue->local : NULL;
}

static void use(struct node *node, struct queue *stream)
{
    uint64_t id = stream->identity->id;
    read_from(node, stream, (struct stream_start){START_TIME, node->loop.wall + 200});
    read_from(node, stream, (struct stream_start){START_LAST, 0});
    read_from(node, stream, (struct stream_start){START_FIRST, 0});
    publish(node, stream, MODEL_MESSAGES / 2);
    read_from(node, stream, (struct stream_start){START_FIRST, 0});
    node_restart(node, RESTART_KILL);
    cr_assert(declared_queue_by_id(node->broker, id)->local->replica, "the restored stream cannot be opened again");
}

static void run_objects(struct bytes script)
{
    fuzz_skips_checksums = script.size && script.data[0] % 2;
    struct sim_bucket bucket;
    sim_bucket_init(&bucket, 1);
    RING_EACH (object, &model_bucket()->objects, const struct sim_object)
        sim_bucket_write(&bucket, object->listed.name, sim_object_bytes(object), 0);
    struct step step;
    for (struct scanner in = scanner_of(script); script_next(&in, &step);)
        damage(&bucket, step);

    struct node node;
    struct task wake = {.run = ignore};
    struct catalog_search search;
    enum log_read result;
    start_node(&node, &bucket, 2);
    catalog_search_start(&search, node.options.tiering.store, object_name_of(CATALOG_PREFIX), &wake);
    while ((result = catalog_search_next(&search)) == LOG_READ_WAIT)
        node_settle(&node);
    struct queue *stream = result == LOG_READ_FOUND && !search.err.code ? restore(&node, &search) : NULL;
    catalog_search_end(&search);
    cr_assert(stream || script.size, "the intact bucket cannot be restored");
    if (stream)
        use(&node, stream);
    node_free(&node);
    sim_bucket_free(&bucket);
}

/* ---- Seeds ---- */

static void seed_step(enum object_change change, size_t object, size_t position, struct bytes bytes)
{
    struct buffer script = {0};
    script_add(&script, 2 * change + fuzz_skips_checksums, pack("12r", (int)object, (int)position, bytes));
    fuzz_seed(&script);
}

static void seed_objects(void)
{
    static const uint64_t numbers[] = {0, 7, UINT64_C(1) << 40, (UINT64_C(1) << 62) - 1, INT64_MAX};
    fuzz_seed_bytes(BYTES(""));
    fuzz_skips_checksums = false;
    for (size_t i = 0; i < NUMBERS_SEEDED * LENGTH(numbers); i++)
        seed_step(CHANGE_NUMBER, LATEST_CHECKPOINT, i / LENGTH(numbers), pack("8", numbers[i % LENGTH(numbers)]));
    fuzz_skips_checksums = true;
    RING_EACH (object, &model_bucket()->objects, const struct sim_object) {
        struct bytes bytes = sim_object_bytes(object);
        seed_step(CHANGE_NAME, object_index, 0, bytes_of(object->listed.name.text));
        seed_step(CHANGE_SIZE, object_index, bytes.size / 2, BYTES(""));
        for (size_t at = 0; at < bytes.size; at += PIECE_SIZE)
            seed_step(CHANGE_BYTES, object_index, at,
                      (struct bytes){bytes.data + at, MIN(PIECE_SIZE, bytes.size - at)});
    }
}

const struct fuzz_target fuzz_objects = {"objects", run_objects, seed_objects, true};
