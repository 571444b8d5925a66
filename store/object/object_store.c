#include "store/object/object_store.h"

#include "core/base/logger.h"

enum { READS_MAX = 32, OTHERS_MAX = 16 };
enum { BACKOFF_MIN = 100, BACKOFF_MAX = 5000 /* Milliseconds. */ };

struct object_name object_name_of(const char *format, ...)
{
    struct object_name name;
    FORMAT_ARGUMENTS(name.text, format);
    return name;
}

/* ---- Requests ---- */

static struct object_request *create(enum object_operation operation, struct object_name name)
{
    struct object_request *request = xmalloc(sizeof *request);
    *request = (struct object_request){.operation = operation,
                                       .name = name,
                                       .slices = RING_OF(struct object_slice),
                                       .listed = RING_OF(struct listed_object)};
    return request;
}

struct object_request *object_put(struct object_name name)
{
    return create(OBJECT_PUT, name);
}

struct object_request *object_get(struct object_name name, uint64_t position, uint64_t size)
{
    assert(size > 0);
    struct object_request *request = create(OBJECT_GET, name);
    request->position = position;
    request->size = size;
    return request;
}

struct object_request *object_list(struct object_name prefix, struct object_name after)
{
    struct object_request *request = create(OBJECT_LIST, prefix);
    request->after = after;
    return request;
}

struct object_request *object_delete(struct object_name name)
{
    return create(OBJECT_DELETE, name);
}

void object_put_add(struct object_request *put, struct bytes bytes, struct block *block)
{
    struct object_slice *last = ring_last(&put->slices);
    if (last && last->block == block && last->bytes.data + last->bytes.size == bytes.data)
        last->bytes.size += bytes.size;
    else
        RING_PUSH(&put->slices, struct object_slice) = (struct object_slice){bytes, block_hold(block)};
    put->size += bytes.size;
}

void object_put_prepend(struct object_request *put, struct bytes bytes)
{
    struct block *block = block_create(bytes.size);
    put_bytes(block->data, bytes);
    RING_INSERT(&put->slices, struct object_slice, 0) = (struct object_slice){{block->data, bytes.size}, block};
    put->size += bytes.size;
}

static void drop_slices(struct object_request *request)
{
    RING_EACH (slice, &request->slices, struct object_slice)
        block_release(slice->block);
    ring_free(&request->slices);
}

static void drop_results(struct object_request *request)
{
    block_release(request->block);
    request->block = NULL;
    ring_free(&request->listed);
    request->is_truncated = false;
}

static void destroy(struct object_request *request)
{
    drop_slices(request);
    drop_results(request);
    free(request);
}

/* ---- Attempts ---- */

static struct object_queue *queue_of(const struct object_request *request)
{
    return request->operation == OBJECT_GET ? &request->store->reads : &request->store->others;
}

static void start_waiting(struct object_store *store, struct object_queue *queue)
{
    unsigned limit = queue == &store->reads ? READS_MAX : OTHERS_MAX;
    while (queue->running < limit && !list_empty(&queue->waiting)) {
        struct object_request *request = LIST_POP(&queue->waiting, struct object_request, in_queue);
        request->is_running = true;
        queue->running++;
        store->counts.requests[request->operation]++;
        store->ops->start(store, request);
    }
}

static void enqueue(struct object_request *request)
{
    list_add(&queue_of(request)->waiting, &request->in_queue);
    start_waiting(request->store, queue_of(request));
}

static void on_retry(struct timer *timer)
{
    enqueue(CONTAINER_OF(timer, struct object_request, retry));
}

/* The request makes no more attempts. */
static void end(struct object_request *request)
{
    struct object_store *store = request->store;
    request->is_done = true;
    store->failing -= request->backoff > 0;
    list_remove(&request->in_queue);
    timer_cancel(store->loop, &request->retry);
    if (request->operation != OBJECT_PUT)
        return;
    drop_slices(request);
    store->put_size -= request->size;
    if (store->put_ended)
        loop_defer(store->loop, store->put_ended);
}

static void retry_later(struct object_request *request)
{
    struct object_store *store = request->store;
    store->failing += request->backoff == 0;
    store->failure = request->err;
    logger_limited(LOGGER_WARNING, "%s; trying again", request->err.text);
    request->backoff = MIN(MAX(2 * request->backoff, BACKOFF_MIN), BACKOFF_MAX);
    request->retry.fire = on_retry;
    timer_set(store->loop, &request->retry, request->backoff);
}

static void note_outcome(struct object_request *request, const struct error *cause)
{
    static const char *const verbs[] = {"write", "read", "list", "delete"};
    struct object_counts *counts = &request->store->counts;
    request->err.code = cause->code;
    if (cause->code) {
        error_format(&request->err, cause->code, "cannot %s %s in the object store: %s", verbs[request->operation],
                     request->name.text, cause->text);
        counts->failures++;
        drop_results(request);
    } else if (request->operation == OBJECT_PUT) {
        counts->uploaded_size += request->size;
    } else if (request->operation == OBJECT_GET) {
        counts->downloaded_size += request->size;
    }
}

void object_request_finish(struct object_request *request, const struct error *cause)
{
    struct object_store *store = request->store;
    struct object_queue *queue = queue_of(request);
    queue->running--;
    request->is_running = false;
    note_outcome(request, cause);
    bool is_final = !cause->code || (request->operation == OBJECT_GET && cause->code != ERROR_UNAVAILABLE);
    if (is_final || !request->retries || request->is_released)
        end(request);
    else
        retry_later(request);
    if (request->is_released)
        destroy(request);
    else if (request->wake)
        loop_defer(store->loop, request->wake);
    start_waiting(store, queue);
}

struct object_request *object_store_try(struct object_store *store, struct object_request *request, struct task *wake)
{
    request->store = store;
    request->wake = wake;
    store->put_size += request->operation == OBJECT_PUT ? request->size : 0;
    enqueue(request);
    return request;
}

struct object_request *object_store_submit(struct object_store *store, struct object_request *request,
                                           struct task *wake)
{
    request->retries = true;
    return object_store_try(store, request, wake);
}

void object_request_release(struct object_request **request)
{
    struct object_request *own = *request;
    *request = NULL;
    if (!own)
        return;
    own->is_released = true;
    if (own->is_running)
        return;
    if (own->store && !own->is_done)
        end(own);
    destroy(own);
}

void object_store_init(struct object_store *store, const struct object_store_ops *ops, struct loop *loop)
{
    *store = (struct object_store){.ops = ops, .loop = loop};
    list_init(&store->reads.waiting);
    list_init(&store->others.waiting);
}

void object_store_close(struct object_store *store)
{
    if (store)
        store->ops->close(store);
}
