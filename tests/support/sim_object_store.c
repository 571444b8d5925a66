#include "support/sim_object_store.h"

#include <fnmatch.h>

enum attempt_fault { FAULT_REFUSED, FAULT_STALLED, FAULT_RESPONSE_LOST, FAULT_LATE, FAULT_NONE };

/* A put, or without a block a deletion. */
struct bucket_change {
    struct sim_object object;
    uint64_t due;
    unsigned user;
};

struct sim_object_store {
    struct object_store store;
    struct sim_bucket *bucket;
    unsigned user;
    bool is_severed;
    struct list attempts;
};

struct sim_attempt {
    struct sim_object_store *store;
    struct object_request *request;
    enum attempt_fault fault;
    struct list in_store;
    struct timer timer;
    struct task task;
};

/* ---- The bucket ---- */

static struct sim_object *object_at(const struct sim_bucket *bucket, size_t index)
{
    return index < bucket->objects.count ? ring_at(&bucket->objects, index) : NULL;
}

static size_t index_from(const struct sim_bucket *bucket, const char *name)
{
    size_t low = 0;
    for (size_t high = bucket->objects.count; low < high;) {
        size_t middle = (low + high) / 2;
        if (strcmp(object_at(bucket, middle)->listed.name.text, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct sim_object *sim_bucket_find(const struct sim_bucket *bucket, const char *name)
{
    struct sim_object *object = object_at(bucket, index_from(bucket, name));
    return object && strcmp(object->listed.name.text, name) == 0 ? object : NULL;
}

size_t sim_bucket_count(const struct sim_bucket *bucket, const char *pattern)
{
    size_t count = 0;
    RING_EACH (object, &bucket->objects, const struct sim_object)
        count += fnmatch(pattern, object->listed.name.text, 0) == 0;
    return count;
}

struct sim_object *sim_bucket_match(const struct sim_bucket *bucket, const char *pattern, size_t rank)
{
    RING_EACH (object, &bucket->objects, struct sim_object)
        if (fnmatch(pattern, object->listed.name.text, 0) == 0 && rank-- == 0)
            return object;
    abort();
}

void sim_bucket_remove(struct sim_bucket *bucket, const char *name)
{
    struct sim_object *object = sim_bucket_find(bucket, name);
    if (!object)
        return;
    block_release(object->block);
    ring_remove(&bucket->objects, index_from(bucket, name), 1);
}

static void insert(struct sim_bucket *bucket, struct sim_object object)
{
    sim_bucket_remove(bucket, object.listed.name.text);
    size_t index = index_from(bucket, object.listed.name.text);
    RING_INSERT(&bucket->objects, struct sim_object, index) = object;
}

void sim_bucket_write(struct sim_bucket *bucket, struct object_name name, struct bytes content, uint64_t wall)
{
    struct sim_object object = {{name, content.size, wall}, block_create(content.size)};
    put_bytes(object.block->data, content);
    insert(bucket, object);
}

static void make_change(struct sim_bucket *bucket, struct bucket_change change)
{
    const char *name = change.object.listed.name.text;
    change.object.listed.modified = change.due;
    if (change.object.block)
        insert(bucket, change.object);
    else if (sim_bucket_find(bucket, name))
        sim_bucket_remove(bucket, name);
    else
        return;
    if (bucket->changed)
        bucket->changed(bucket, name, !change.object.block, change.user);
}

void sim_bucket_advance(struct sim_bucket *bucket, uint64_t wall)
{
    for (const struct bucket_change *first; (first = ring_first(&bucket->late_changes)) && first->due <= wall;) {
        struct bucket_change change = *first;
        ring_pop(&bucket->late_changes);
        make_change(bucket, change);
    }
}

void sim_bucket_init(struct sim_bucket *bucket, uint64_t seed)
{
    *bucket = (struct sim_bucket){.random = {seed},
                                  .list_max = OBJECT_LIST_MAX,
                                  .objects = RING_OF(struct sim_object),
                                  .late_changes = RING_OF(struct bucket_change)};
}

void sim_bucket_free(struct sim_bucket *bucket)
{
    RING_EACH (object, &bucket->objects, struct sim_object)
        block_release(object->block);
    RING_EACH (change, &bucket->late_changes, struct bucket_change)
        block_release(change->object.block);
    ring_free(&bucket->objects);
    ring_free(&bucket->late_changes);
}

/* ---- Requests ---- */

static bool is_change(const struct object_request *request)
{
    return request->operation == OBJECT_PUT || request->operation == OBJECT_DELETE;
}

static struct bucket_change change_of(const struct sim_attempt *attempt)
{
    const struct object_request *request = attempt->request;
    struct bucket_change change = {
        {.listed = {request->name, request->size, 0}}, attempt->store->store.loop->wall, attempt->store->user};
    if (request->operation == OBJECT_DELETE)
        return change;
    change.object.block = block_create(request->size);
    uint8_t *at = change.object.block->data;
    RING_EACH (slice, &request->slices, const struct object_slice)
        at = put_bytes(at, slice->bytes);
    return change;
}

static void change_later(const struct sim_attempt *attempt)
{
    struct sim_bucket *bucket = attempt->store->bucket;
    struct bucket_change change = change_of(attempt);
    change.due += seeded_below(&bucket->random, bucket->faults.stall_max + 1);
    size_t index = ring_search(&bucket->late_changes, offsetof(struct bucket_change, due), change.due);
    RING_INSERT(&bucket->late_changes, struct bucket_change, index) = change;
}

static void get(struct sim_bucket *bucket, struct object_request *request, struct error *cause)
{
    const struct sim_object *object = sim_bucket_find(bucket, request->name.text);
    bucket->reads++;
    if (!object) {
        error_format(cause, ERROR_NOT_FOUND, "it does not exist");
    } else if (request->position + request->size > object->listed.size) {
        error_format(cause, ERROR_INVALID, "it is too short");
    } else {
        request->block = block_create(request->size);
        memcpy(request->block->data, object->block->data + request->position, request->size);
    }
}

static void list(const struct sim_bucket *bucket, struct object_request *request)
{
    for (size_t i = index_from(bucket, request->name.text); i < bucket->objects.count; i++) {
        const struct listed_object *object = &object_at(bucket, i)->listed;
        if (!bytes_start_with(bytes_of(object->name.text), bytes_of(request->name.text)))
            return;
        if (strcmp(object->name.text, request->after.text) <= 0)
            continue;
        request->is_truncated = request->listed.count == bucket->list_max;
        if (request->is_truncated)
            return;
        RING_PUSH(&request->listed, struct listed_object) = *object;
        request->resume = object->name;
    }
}

static void perform(const struct sim_attempt *attempt, struct error *cause)
{
    struct sim_bucket *bucket = attempt->store->bucket;
    if (is_change(attempt->request))
        make_change(bucket, change_of(attempt));
    else if (attempt->request->operation == OBJECT_GET)
        get(bucket, attempt->request, cause);
    else
        list(bucket, attempt->request);
}

static void finish(struct task *task)
{
    struct sim_attempt *attempt = CONTAINER_OF(task, struct sim_attempt, task);
    struct sim_object_store *store = attempt->store;
    struct object_request *request = attempt->request;
    enum attempt_fault fault = store->is_severed || store->bucket->faults.is_down ? FAULT_REFUSED : attempt->fault;
    struct error cause = {0};
    if (!store->is_severed)
        sim_bucket_advance(store->bucket, store->store.loop->wall);
    if (fault == FAULT_LATE && is_change(request))
        change_later(attempt);
    else if (fault != FAULT_REFUSED)
        perform(attempt, &cause);
    if (fault != FAULT_NONE && fault != FAULT_STALLED)
        error_format(&cause, ERROR_UNAVAILABLE, "the simulated store has not answered");
    timer_cancel(store->store.loop, &attempt->timer);
    task_cancel(task);
    list_remove(&attempt->in_store);
    free(attempt);
    object_request_finish(request, &cause);
}

static void on_timer(struct timer *timer)
{
    finish(&CONTAINER_OF(timer, struct sim_attempt, timer)->task);
}

static void start(struct object_store *base, struct object_request *request)
{
    struct sim_object_store *store = CONTAINER_OF(base, struct sim_object_store, store);
    struct seeded *random = &store->bucket->random;
    const struct sim_store_faults *faults = &store->bucket->faults;
    struct sim_attempt *attempt = xmalloc(sizeof *attempt);
    *attempt = (struct sim_attempt){store, request, FAULT_NONE, .timer.fire = on_timer, .task.run = finish};
    list_add(&store->attempts, &attempt->in_store);
    if (faults->one_in && seeded_one_in(random, faults->one_in))
        attempt->fault = seeded_below(random, FAULT_NONE);
    uint64_t delay =
        seeded_below(random, 1 + (attempt->fault == FAULT_STALLED ? faults->stall_max : faults->delay_max));
    if (delay)
        timer_set(base->loop, &attempt->timer, delay);
    else
        loop_yield(base->loop, &attempt->task);
}

void sim_object_store_sever(struct object_store *base)
{
    struct sim_object_store *store = base ? CONTAINER_OF(base, struct sim_object_store, store) : NULL;
    if (!store || store->is_severed)
        return;
    store->is_severed = true;
    LIST_EACH (attempt, &store->attempts, struct sim_attempt, in_store)
        if (is_change(attempt->request) && !store->bucket->faults.is_down && !seeded_one_in(&store->bucket->random, 4))
            change_later(attempt);
}

static void close_store(struct object_store *base)
{
    struct sim_object_store *store = CONTAINER_OF(base, struct sim_object_store, store);
    sim_object_store_sever(base);
    LIST_EACH (attempt, &store->attempts, struct sim_attempt, in_store)
        finish(&attempt->task);
    free(store);
}

struct object_store *sim_object_store_open(struct sim_bucket *bucket, struct loop *loop, unsigned user)
{
    static const struct object_store_ops ops = {start, close_store};
    struct sim_object_store *store = xmalloc(sizeof *store);
    *store = (struct sim_object_store){.bucket = bucket, .user = user};
    object_store_init(&store->store, &ops, loop);
    list_init(&store->attempts);
    return &store->store;
}
